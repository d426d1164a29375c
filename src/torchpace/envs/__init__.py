"""Ways to make a target: cached virtualenvs, and interpreters that already exist."""
