"""The `robustness` job."""
