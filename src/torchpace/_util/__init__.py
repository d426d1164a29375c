"""Small helpers that any layer may use. They import only the standard library."""
