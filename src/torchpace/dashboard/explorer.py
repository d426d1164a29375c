"""The explorer: asv-tachyon's page over asv's data, in a form that also opens from disk."""

import hashlib
import json
import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from .outline import Outline


def install_explorer(site: Path, outline: Outline) -> None:
    """It takes the place of asv's page, which needs three CDNs."""
    for path in site.iterdir():
        if path.is_file() and path.suffix not in (".json", ".xml"):
            path.unlink()
        elif path.is_dir() and path.name != "graphs":
            shutil.rmtree(path)
    subjects = {name: commit.subject for name, commit in outline.commits.items() if commit.subject}
    (site / "commits.json").write_text(json.dumps(subjects))
    labelled = _with_labels(json.loads((site / "index.json").read_text()), subjects, outline)

    # A page on disk can load scripts and nothing else, so each data file gets a twin that is one.
    # static/explorer.js loads these in place of `fetch`.
    folder = site / "explorer"
    (folder / "data").mkdir(parents=True)
    files = {}
    for path in sorted(site.rglob("*.json")):
        text = labelled.get(str(path.relative_to(site))) or path.read_text()
        twin = f"document.currentScript.body = {json.dumps(text)};\n".encode()
        name = files[str(path.relative_to(site))] = f"{hashlib.sha256(twin).hexdigest()[:16]}.js"
        (folder / "data" / name).write_bytes(twin)
    (folder / "files.js").write_text(f"const EXPLORER_FILES = {json.dumps(files)};\n")

    tachyon = distribution("asv-tachyon")
    for path in Path(str(tachyon.locate_file("asv_tachyon/static/assets"))).iterdir():
        if path.suffix == ".js":  # a module, which can't be loaded from disk either
            script = f'(() => {{"use strict";\n{path.read_text("utf-8")}\n}})();\n'
            (folder / "tachyon.js").write_text(script, "utf-8")
        else:
            shutil.copyfile(path, folder / ("tachyon.css" if path.suffix == ".css" else path.name))
    (folder / "LICENSE").write_text(tachyon.read_text("licenses/LICENSE") or "")


def _with_labels(
    index: dict[str, Any], subjects: dict[str, str], outline: Outline
) -> dict[str, str]:
    """The explorer names a revision by its hash, so it is given the labels as hashes."""
    labels = {commit: one.label for commit, one in outline.commits.items()}
    names = {at: labels.get(c, c[:8]) for at, c in index["revision_to_hash"].items()}
    index |= {"revision_to_hash": names, "hash_length": max(map(len, names.values()), default=8)}
    by_label = {labels[commit]: subject for commit, subject in subjects.items()}
    return {"index.json": json.dumps(index), "commits.json": json.dumps(by_label)}
