"""From a model and samples to each layer's features."""
