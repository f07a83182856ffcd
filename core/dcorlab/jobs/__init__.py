"""A job opens its inputs, calls the library and stores the report."""
