"""Whether a bare `compare` fails on each kind of regression, and on nothing else."""
