"""Data-parallel cases: their ranks, and the process that drives them."""
