"""Any table as one float matrix, and back into the container and dtypes that it came in."""
