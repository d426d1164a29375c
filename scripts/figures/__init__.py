"""The measurements behind the figures in the docs, which `scripts/evaluate` takes."""
