"""One training loop, with its objectives, optimizers and checkpoints."""
