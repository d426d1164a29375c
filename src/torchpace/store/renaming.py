"""Earlier releases put an environment's secrets into the names of its files."""

import logging
from contextlib import suppress
from pathlib import Path

from asv.results import get_filename

from ..analysis.comparison import Report
from . import explanations, notes
from .asv_format import Damaged, former_names, read_results
from .merging import Merger
from .sweeps import read_sweep, save_sweep, sweep_path, sweep_paths

logger = logging.getLogger(__name__)


def rename_files_with_secrets(results_dir: Path) -> None:
    """Their results go into the files with the present names, so that each series goes on."""
    for machine_file in results_dir.glob("*/machine.json"):
        for old, new in former_names(machine_file.parent).items():
            _rename_environment(machine_file.parent, old, new)
    by_environment: dict[tuple[Path, str], list[Path]] = {}
    for path in sweep_paths(results_dir):
        by_environment.setdefault((path.parent, path.stem.split("-", 2)[-1]), []).append(path)
    for paths in by_environment.values():
        for path in paths:
            with suppress(Damaged, FileNotFoundError):
                sweep = read_sweep(path)
                if path.name == sweep_path(results_dir, sweep).name:
                    break  # and so have the others
                save_sweep(results_dir, sweep, replace=False)
                path.unlink()


def _rename_environment(machine_dir: Path, old: str, new: str) -> None:
    ending = Path(get_filename("", "", old)).name
    for path in (path for path in sorted(machine_dir.iterdir()) if path.name[8:] == ending):
        merger = Merger(machine_dir.parent)
        with suppress(Damaged, FileNotFoundError):
            merger.add_file(path, read_results(path), notes.read_notes(path))
            if merger.left:
                logger.warning(
                    f"Two files have results of {path.name[:8]} in {new}. The one with a secret "
                    "in its name is kept. Remove it if you don't need it."
                )
            else:
                path.with_suffix(notes.SUFFIX).unlink(missing_ok=True)
                path.unlink()
    for path in sorted(machine_dir.glob(f"*{explanations.SUFFIX}")):
        if path.stem.split("-", 2)[-1] == old:
            with suppress(Damaged, FileNotFoundError):
                report = notes.read_side_file(path, Report)
                explanations.save_explanations(machine_dir, new, report, replace=False)
                path.unlink()
