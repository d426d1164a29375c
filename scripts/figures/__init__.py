"""The measurements behind the figures in the docs. Each has a launcher of its name in scripts/."""
