"""Building, warming and checking one case."""
