"""The GitHub Actions workflows that `torchpace init --github` writes."""

import json
import os
import re
from importlib.metadata import distribution
from pathlib import Path

from .._util.indexes import without_credentials
from ..config import Config

TEMPLATES = Path(__file__).parents[1] / "templates"


def workflows(config: Config, config_name: str, root: Path) -> dict[Path, str]:
    values = {  # a JSON string is a YAML string
        "SOURCE": json.dumps(_source()),
        "FOLDER": json.dumps(os.path.relpath(config.folder, root)),
        "CONFIG": json.dumps(config_name),
        "RESULTS": json.dumps(os.path.relpath(config.results_dir, config.folder)),
        "SITE": json.dumps(os.path.relpath(config.html_dir, root)),
        "PYTHON": str(config.pythons[0]),
    }
    return {
        root / ".github" / "workflows" / template.name: re.sub(
            "@([A-Z]+)@", lambda match: values[match[1]], template.read_text()
        )
        for template in sorted(TEMPLATES.glob("*.yml"))
    }


def _source() -> str:
    """Where this torchpace came from, if a runner can get it there too."""
    origin = json.loads(distribution("torchpace").read_text("direct_url.json") or "{}")
    url = without_credentials(origin.get("url", ""))
    if not url.startswith("https://"):
        return "${{ vars.TORCHPACE_SOURCE }}"
    return f"git+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url
