"""The GitHub Actions workflows that `torchpace init --github` writes."""

import json
import logging
import os
import re
import sys
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .._util.masking import masked
from .._util.tools import without_credentials
from ..config import Config
from ..vcs.git import GitError, git
from ..vcs.repository import own_clone

logger = logging.getLogger(__name__)

TEMPLATES = Path(__file__).parents[1] / "templates"
FOR_PULL_REQUESTS = ("torchpace-gate.yml", "torchpace-comment.yml")


def workflows(config: Config, config_name: str, root: Path, source: str | None) -> dict[Path, str]:
    own = "{}.{}".format(*sys.version_info)
    # The last one becomes `python`, which has to be able to run torchpace.
    pythons = [*(python for python in config.pythons if python != own), own]
    listed = config.release_list and os.path.relpath(config.release_list, root)
    values = {  # JSON is YAML
        "SOURCE": json.dumps(source or _source()),
        "FOLDER": json.dumps(os.path.relpath(config.folder, root)),
        "CONFIG": json.dumps(config_name),
        "RESULTS": json.dumps(os.path.relpath(config.results_dir, config.folder)),
        "SITE": json.dumps(os.path.relpath(config.html_dir, root)),
        "PYTHONS": json.dumps("\n".join(pythons)),
        # With a release list, HEAD is the newest release, which only a change to the list moves.
        "WHEN": json.dumps({"pull_request": {"paths": [listed]}}) if listed else "pull_request",
        "UPDATE": 'torchpace releases --update --config "$ASV_CONFIG" && ' * bool(listed),
    }
    templates = sorted(TEMPLATES.glob("*.yml"))
    if own_clone(config) is None:
        logger.warning(
            'No gate is written: "repo" names another repository, whose code no pull request '
            "here can change. Run this in that repository."
        )
        templates = [one for one in templates if one.name not in FOR_PULL_REQUESTS]
    return {
        root / ".github" / "workflows" / template.name: re.sub(
            "@([A-Z]+)@", lambda match: values[match[1]], template.read_text()
        )
        for template in templates
    }


def _source() -> str:
    """Where this torchpace came from, if a runner can get it there too."""
    origin = json.loads(distribution("torchpace").read_text("direct_url.json") or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:") and (folder := Path(unquote(urlsplit(url).path)) / ".git").exists():
        with suppress(GitError):
            commit = git(folder.parent, "merge-base", "HEAD", "origin/HEAD").strip()
            url = git(folder.parent, "remote", "get-url", "origin").strip()
    url = without_credentials(url)
    if url.startswith("https://") and masked(url) == url:
        return f"git+{url}@{commit}" if commit else url
    logger.warning(
        "The workflows take torchpace from the repository variable TORCHPACE_SOURCE, which pull "
        "requests from forks don't get. --source URL writes an address into them instead."
    )
    return "${{ vars.TORCHPACE_SOURCE }}"
