from dcorlab.stats.ridge import standardized  # noqa: F401
