"""asv.conf.json as one frozen, typed value."""
