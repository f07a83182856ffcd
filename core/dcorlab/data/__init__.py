"""Datasets of pictures, text or sound, their labels, and files of embeddings."""
