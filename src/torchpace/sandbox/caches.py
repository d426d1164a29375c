"""The caches of downloads and of compilers, which a command may really write.

Only the folders that a library fills are listed. People keep checkpoints in ~/.cache, and point
HF_HOME at a disk that holds their runs too.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

DEFAULTS = {
    "XDG_CACHE_HOME": "$HOME/.cache",
    "HF_HOME": "$XDG_CACHE_HOME/huggingface",
    "TORCH_HOME": "$XDG_CACHE_HOME/torch",
    "TRITON_HOME": "$HOME",
}
CACHES = {
    "$HF_HOME/hub": ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"],
    "$HF_HOME/datasets": ["HF_DATASETS_CACHE"],
    "$HF_HOME/modules": ["HF_MODULES_CACHE"],
    "$HF_HOME/xet": ["HF_XET_CACHE"],
    "$HF_HOME/assets": ["HF_ASSETS_CACHE"],
    "$TORCH_HOME/hub": [],
    "$TORCH_HOME/kernels": ["PYTORCH_KERNEL_CACHE_PATH"],
    "$TORCH_HOME/sentence_transformers": ["SENTENCE_TRANSFORMERS_HOME"],
    "$TRITON_HOME/.triton": ["TRITON_CACHE_DIR"],
    "$HOME/.nv/ComputeCache": ["CUDA_CACHE_PATH"],
    "$XDG_CACHE_HOME/uv": ["UV_CACHE_DIR"],
    "$XDG_CACHE_HOME/pip": ["PIP_CACHE_DIR"],
    "$XDG_CACHE_HOME/ccache": ["CCACHE_DIR"],
    "$XDG_CACHE_HOME/matplotlib": [],
}
"""Each usual place, with the variables that name another."""
NAMED = ["TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHPACE_DATA"]


def cache_folders(variables: Mapping[str, str], start: Path) -> Iterator[Path]:
    """It makes those that are missing. A relative path is from `start`."""
    known = {"HOME": variables.get("HOME") or str(Path.home())}
    for name, default in DEFAULTS.items():
        known[name] = variables.get(name) or Template(default).substitute(known)
    places = [variables[name] for name in NAMED if variables.get(name)]
    for usual, names in CACHES.items():
        named = [variables[name] for name in names if variables.get(name)]
        places += named or [Template(usual).substitute(known)]
    for place in places:
        folder = Path(os.path.realpath(start / Path(place).expanduser()))
        if not any(path.resolve().is_relative_to(folder) for path in (start, Path(known["HOME"]))):
            with suppress(OSError):  # then the command can't write there either
                folder.mkdir(parents=True, exist_ok=True)
                yield folder
