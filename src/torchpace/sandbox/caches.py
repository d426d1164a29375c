"""The caches of downloads and of compilers, which a command may really write.

People point a cache's variable at a disk that holds their runs too. So a folder is shared only if
it is plainly that cache. Otherwise the variable is pointed at a folder of torchpace's own.
"""

import atexit
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from .._util.text import digest
from .project_files import ProjectFiles

HUB = "models--* datasets--* spaces--* .locks version*.txt CACHEDIR.TAG"
DATASETS = "_*.lock downloads/*.lock */*/[0-9]*.*.*/*/dataset_info.json"
HOMES = {"XDG_CACHE_HOME": "$HOME/.cache", "HF_HOME": "$XDG_CACHE_HOME/huggingface"}
SHARED = {
    "HUGGINGFACE_HUB_CACHE": ("$HF_HOME/hub", HUB),
    "HF_HUB_CACHE": ("$HUGGINGFACE_HUB_CACHE", HUB),
    "TRANSFORMERS_CACHE": ("", HUB),
    "SENTENCE_TRANSFORMERS_HOME": ("", HUB),
    "HF_DATASETS_CACHE": ("$HF_HOME/datasets", DATASETS),
    "TORCH_HOME": ("$XDG_CACHE_HOME/torch", "hub sentence_transformers"),
    "MPLCONFIGDIR": ("$XDG_CACHE_HOME/matplotlib", "fontlist-* *.cache"),
    "UV_CACHE_DIR": ("$XDG_CACHE_HOME/uv", ""),
    "PIP_CACHE_DIR": ("$XDG_CACHE_HOME/pip", ""),
}
"""Each variable's default, and globs of what the cache holds. With none, the default is trusted."""
OWN = [
    *["TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH", "CCACHE_DIR"],
    *["TORCHINDUCTOR_CACHE_DIR", "HF_MODULES_CACHE", "HF_XET_CACHE", "HF_ASSETS_CACHE"],
    "TORCHPACE_DATA",
]
"""What they hold is made again without a download."""


class Caches:
    """A command may write `folders`, and gets `variables` on top of the given ones."""

    def __init__(self, given: Mapping[str, str], files: ProjectFiles, own: Path) -> None:
        self.folders, self._files, self._own = {own}, files, own
        self.variables = {name: str(own / name.lower()) for name in OWN}
        for name in filter(given.get, OWN):
            if files.cache and (folder := Path(given[name]).resolve()).is_relative_to(files.cache):
                self.variables[name] = str(folder)  # it goes with the side's environment
                self.folders.add(folder)
        known = {"HOME": given.get("HOME") or str(Path.home())}
        for name, default in HOMES.items():
            known[name] = given.get(name) or Template(default).substitute(known)
        self._is_home_in_project = files.is_inside(Path(known["HOME"]).resolve())
        for name, (default, globs) in SHARED.items():
            default = Template(default).substitute(known)
            known[name] = given.get(name) or default
            if known[name]:
                with suppress(OSError):  # then the command can't write there either
                    self._share(name, known[name], globs.split(), known[name] == default)
        for place in self.variables.values():
            Path(place).mkdir(parents=True, exist_ok=True)

    def _share(self, name: str, place: str, globs: list[str], is_default: bool) -> None:
        files = self._files
        folder = Path(os.path.realpath(files.project / files.folder / Path(place).expanduser()))
        if any(map(folder.is_relative_to, files.writable)):
            return
        entries = {*folder.glob("*")}
        cached = {
            folder / p.relative_to(folder).parts[0] for one in globs for p in folder.glob(one)
        }
        if files.is_inside(folder) and not self._is_home_in_project:
            cached = set()
        elif entries == cached or (is_default and not globs):
            self.folders.add(_made_until_exit(folder))
            self.folders |= {entry.resolve() for entry in cached if entry.is_symlink()}
            return
        self.folders |= {entry.resolve() for entry in cached}
        (stand_in := self._own / digest(os.fsencode(folder))).mkdir(parents=True, exist_ok=True)
        self.variables[name] = str(stand_in)
        if globs:  # so that nothing is downloaded again. Only `cached` can be written through them
            _link(stand_in, {entry for entry in entries if ".lock" not in entry.name})


def _made_until_exit(folder: Path) -> Path:
    """Only what exists can be made writable. A new folder is removed again if it stays empty."""
    for path in (*reversed(folder.parents), folder):
        if not path.exists():
            path.mkdir()
            atexit.register(_remove_if_empty, path)
    return folder


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _link(folder: Path, targets: set[Path]) -> None:
    for link in folder.iterdir():
        if not link.exists():
            link.unlink()
    for target in targets:
        with suppress(FileExistsError):
            (folder / target.name).symlink_to(target)
