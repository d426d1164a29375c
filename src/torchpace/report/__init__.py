"""Showing results. Each kind of result becomes a `Document`, and each format is one file."""
