"""The files that a package index has of a package."""

import os
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from pypi_simple import (
    DistributionPackage,
    NoSuchProjectError,
    ProjectPage,
    PyPISimple,
    UnsupportedContentTypeError,
)

from .._util.indexes import pip_settings

TIMEOUT = 30


@cache
def files_on(index: str, name: str) -> list[DistributionPackage] | None:
    """None if the index gives no answer. `name` is normalized."""
    try:
        if index.startswith("file:"):
            page = Path(unquote(urlsplit(index).path), name, "index.html")
            return ProjectPage.from_html(name, page.read_bytes(), page.as_uri()).packages
        with PyPISimple(index) as client:
            client.s.verify = os.environ.get("SSL_CERT_FILE") or pip_settings().get("cert", True)
            return client.get_project_page(name, timeout=TIMEOUT).packages
    except (FileNotFoundError, NoSuchProjectError):
        return []
    except (OSError, ValueError, requests.RequestException, UnsupportedContentTypeError):
        return None
