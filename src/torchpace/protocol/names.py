"""Names that the harness, the settings and the dashboard share."""

OPTIMIZERS = [
    f"{algorithm}-{implementation}"
    for algorithm in ("sgd", "adam", "adamw")
    for implementation in ("loop", "foreach", "fused")
]
SIZES = ["small", "full"]
PASSES = ["forward", "backward", "inference", "train_step", "loading"]
COMPILE_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR")
"""The variables that say where compilers keep their work. Inductor's headers are in the last."""
