"""Labels and splits, from folders and from tables."""
