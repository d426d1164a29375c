"""Torch's operators one by one, in each type, size and layout. Each module has a few families."""
