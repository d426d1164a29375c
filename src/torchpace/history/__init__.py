"""Stored results: their files, and what they say about a case over many revisions."""
