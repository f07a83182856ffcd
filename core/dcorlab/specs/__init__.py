"""What a user asks for: one validated spec per job kind."""
