"""What a client can ask of a worker, one module for each topic."""
