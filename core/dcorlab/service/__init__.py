"""What the server and the workers share: schemas, the store, processes and failures."""
