"""The processes that run inside the environment under test, on Python 3.10 or later."""
