"""Each job kind turns its spec into calls of the library."""
