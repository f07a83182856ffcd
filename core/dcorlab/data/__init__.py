"""Image sets, label tables and embeddings."""
