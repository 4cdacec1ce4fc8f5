"""Finding images, and bringing them to a worker."""
