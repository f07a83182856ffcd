"""One objective for each training method."""
