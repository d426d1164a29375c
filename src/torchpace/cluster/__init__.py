"""Spreading cases over the workers of a Dask cluster. Only client.py imports Dask."""
