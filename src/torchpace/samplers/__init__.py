"""The ways to make one pair. A source chooses among them."""
