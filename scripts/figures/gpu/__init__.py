"""`scripts/gpu`. Only `parts` needs more than the standard library."""
