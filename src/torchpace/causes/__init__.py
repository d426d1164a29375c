"""Pure functions from profiles to the cause of a change."""
