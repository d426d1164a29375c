"""Showing results: one file a format."""
