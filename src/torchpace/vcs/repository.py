"""The git repository that a config's "repo" names."""

import logging
import re
from pathlib import Path

from .._util.errors import TorchpaceError
from ..config import Config
from .generated import generated_repo
from .git import GitRepo, git

logger = logging.getLogger(__name__)


def is_repository(path: Path) -> bool:
    return (path / ".git").exists() or (path / "objects").is_dir()


def open_repository(config: Config) -> GitRepo:
    """One at a URL is mirrored where asv mirrors it, and brought up to date."""
    if config.release_list:
        return GitRepo(generated_repo(config.release_list, config.cache_dir))
    if is_repository(config.repo_path) and config.dvcs in (None, "git"):
        return GitRepo(config.repo_path)
    is_url = re.fullmatch(r"(https?://|git@).*\.git", config.repo)
    if not (config.dvcs == "git" or (is_url and config.dvcs is None)):
        raise TorchpaceError(
            f'"repo" is {config.repo!r}, which is no git repository or release list. '
            "Name the folder that holds .git, or a URL that ends in .git."
        )
    mirror = config.folder / config.project
    if is_repository(mirror):
        logger.info(f"Fetching {config.project}")
        git(mirror, "fetch", "--quiet", "origin")
    elif mirror.exists():
        raise TorchpaceError(
            f'{mirror} is in use, and is no mirror of "repo". Remove it, or if the suite is in '
            'the repository itself, write "repo": ".".'
        )
    else:
        logger.info(f"Cloning {config.project}")
        git(config.folder, "clone", "--quiet", "--mirror", "--", config.repo, str(mirror))
    return GitRepo(mirror)
