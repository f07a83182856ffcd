"""One thin runner per job kind."""
