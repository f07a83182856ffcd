"""The job store: SQL tables, guarded transitions, artifacts and the queue."""
