"""The 0.1.0 address of `dcorlab.results.export`."""

from dcorlab.results.export import to_csv as to_csv
