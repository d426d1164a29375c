"""The revisions being tracked, and the environments in which they are installed."""
