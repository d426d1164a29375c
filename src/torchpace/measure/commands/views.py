"""A view of the project for one side. What a program writes in it is thrown away.

It is an overlay at the project's own path where the system allows one, and else a copy.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .copies import Copy
from .files import Files
from .overlays import overlays_for

_PATH = re.compile(r"(?<![\w/.-])(~|\$HOME|\$\{HOME\})?(/[\w/.@+-]*)")


def helper(module: str) -> list[str]:
    """How to run the `main` of a module in worker/, untouched by a side's variables."""
    start = f"import sys; sys.path.append(sys.argv.pop(1)); import torchpace.worker.{module} as m"
    return [sys.executable, "-ISBc", f"{start}; m.main()", str(Path(__file__).parents[3])]


class View:
    """Raises TorchpaceError if some of the files can't be protected."""

    def __init__(self, files: Files) -> None:
        self.files, self.root = files, files.project
        self._scratch = tempfile.TemporaryDirectory(prefix="torchpace-")
        self.scratch = Path(self._scratch.name).resolve()
        self._mounts = overlays_for(files)
        self._copy: Copy | None = None
        if not self._can_overlay():
            self._mounts, self.root = None, self.scratch / "copy" / files.project.name
            self._copy = Copy(files, self.root)

    @property
    def is_overlay(self) -> bool:
        return self._copy is None

    def close(self) -> None:
        self._scratch.cleanup()

    def has(self, name: str) -> bool:
        """Whether a path, from where the program starts, leads to a file."""
        return any((layer / self.files.folder / name).is_file() for layer in self.files.layers)

    def from_checkout(self, text: str) -> str:
        """With the paths of the checkout leading into the view."""
        checkout = self.files.checkout
        return text.replace(str(checkout), str(self.root)) if checkout else text

    def from_project(self, text: str) -> str:
        """The same for the paths of the user's own folder."""
        project = re.escape(str(self.files.project))
        text = re.sub(rf"(?<![\w/.-]){project}(?![\w.-])", lambda _: str(self.root), text)
        return _PATH.sub(self._by_another_name, text) if self._copy else text

    def _by_another_name(self, match: re.Match[str]) -> str:
        """The project may be named through a link, or from the home folder."""
        parts = match[2].split("/")
        for count in range(1, len(parts) + 1):
            start = (str(Path.home()) if match[1] else "") + "/".join(parts[:count])
            if start and Path(os.path.realpath(start)) == self.files.project:
                return "/".join([str(self.root), *parts[count:]])
        return match[0]

    def renew(self) -> None:
        """Throw away what was written. An overlay starts afresh by itself."""
        if self._copy:
            with tempfile.TemporaryDirectory(dir=self.scratch) as old:
                if self.root.exists():
                    self.root.rename(Path(old, "old"))
            self._copy.make()

    def layout(self, scratch: Path) -> dict[str, Any]:
        """For worker/mounts.py. `scratch` takes what is written, and is removed afterwards."""
        layout = {"scratch": str(scratch), "folder": str(self.root / self.files.folder)}
        return layout | (self._mounts or {"overlays": []})

    def launcher(self, scratch: Path) -> list[str]:
        """The words to put before a program's, to run it in this view."""
        (file := scratch / "view.json").write_text(json.dumps(self.layout(scratch / "view")))
        return [*helper("mounts"), str(file)]

    def _can_overlay(self) -> bool:
        if self._mounts is None:
            return False
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            return not subprocess.run(self.launcher(Path(folder)), capture_output=True).returncode
