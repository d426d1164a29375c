"""Running another program to its end, such as git or uv, and the indexes that pip and uv use."""

import ast
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

PYPI = "https://pypi.org/simple"


def run_tool(
    command: Sequence[str | Path],
    *,
    stdin: bytes = b"",
    folder: str | Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: tuple[float, Exception] | None = None,
    interleaved: bool = False,
    errors: str = "replace",
) -> subprocess.CompletedProcess[str]:
    """It never reads the terminal, and its line ends stay as they are.

    `timeout` is the seconds that it may take, and what to raise after them. `interleaved` sends
    its stderr to its stdout. `errors` says how to decode a stdout that is not UTF-8.
    """
    try:
        done = subprocess.run(
            command,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if interleaved else subprocess.PIPE,
            cwd=folder,
            env=env,
            timeout=timeout[0] if timeout else None,
        )
    except subprocess.TimeoutExpired:
        assert timeout is not None
        raise timeout[1] from None
    out, err = done.stdout.decode(errors=errors), (done.stderr or b"").decode(errors="replace")
    return subprocess.CompletedProcess(command, done.returncode, out, err)


@cache
def pip_settings() -> dict[str, str]:
    """What `pip install` would take from its files and variables. uv reads none of them."""
    lines = run_tool([sys.executable, "-m", "pip", "config", "list"]).stdout.splitlines()
    return {
        match[1]: ast.literal_eval(match[2])
        for section in ("global", "install", ":env:")
        for line in lines
        if (match := re.fullmatch(rf"{section}\.([\w-]+)=(.{{3,}})", line))
    }


def default_index() -> str | None:
    """The mirror that this machine is set to use in place of PyPI, if any."""
    own = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    return own or pip_settings().get("index-url")


def is_same_index(one: str, other: str) -> bool:
    return without_credentials(one).rstrip("/") == without_credentials(other).rstrip("/")


def without_credentials(text: str) -> str:
    """For a URL that is compared or used. One that is shown is masked."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
