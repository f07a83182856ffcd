"""Pictures: decoding, augmentation and the built-in sets."""
