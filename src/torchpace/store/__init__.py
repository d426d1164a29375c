"""Results on disk: asv's own format, and the side files that hold what it has no room for."""
