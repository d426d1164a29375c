"""The bundled suite: one file a family, each a table of models and a plain asv class."""
