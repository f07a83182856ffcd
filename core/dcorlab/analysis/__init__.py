"""Features and their cache, neighbours, saliency maps and attacks."""
