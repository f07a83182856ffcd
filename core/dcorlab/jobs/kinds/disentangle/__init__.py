"""The `disentangle` job."""
