"""One representer for each family of models."""
