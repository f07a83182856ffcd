"""One function for each question: it takes features and returns a report."""
