"""Content-addressed blobs, and records that map a cache key to a result."""
