"""Profiles for `explain`. Imported only on request, as it imports torch."""
