"""A Gluon model across releases of MXNet."""
