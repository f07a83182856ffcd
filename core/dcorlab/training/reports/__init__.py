"""What each recipe is measured by on held-out images, and the report made of that."""
