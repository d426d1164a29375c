"""Running another program to its end, such as git, uv or conda."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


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
