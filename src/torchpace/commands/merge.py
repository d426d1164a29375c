"""`torchpace merge`"""

import logging
from pathlib import Path

from .._util.text import plural
from ..config.load import load_config
from ..report.console import out
from ..store.merging import Merger

logger = logging.getLogger(__name__)


def merge(config: Path, folders: list[Path], rename: str | None) -> int:
    folders = [folder.absolute() for folder in folders]
    merger = Merger(Path(load_config(config).results_dir), rename)
    merger.check(folders)
    for folder in folders:
        merger.add(folder)
    for reason in merger.left:
        logger.warning(f"Left in {reason}")
    out.print(f"Added {plural(merger.added, 'result')} to {merger.results_dir}/.")
    if merger.left:
        out.print(f"{len(merger.left):,} could not be added, so keep the folders that hold them.")
    return 3 if merger.left else 0
