"""What `scripts/generate` writes. Each module is one of its commands, and has a `main`."""
