"""The addresses of package indexes."""

import os
import re


def default_index() -> str | None:
    """The mirror that this machine is set to use in place of PyPI, if any."""
    names = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
