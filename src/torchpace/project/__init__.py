"""A config with its repository, environments and cases."""
