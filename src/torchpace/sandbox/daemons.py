"""Ways of handing work to a process that was not started in the sandbox.

That process sees the user's real folder, so both sides would run one code, and write real files.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from .._util.errors import TorchpaceError

LAUNCHERS = re.compile(
    r"""
      (docker|podman|nerdctl)(-compose)?\ (.*?\ )??(run|exec|start|up)(?=\ |$)
    | kubectl\ (.*?\ )??(run|exec|apply|create)(?=\ |$)
    | ray\ (job\ )?(submit|exec)(?=\ |$)
    | tmux\ (.*?\ )??(new|send|split|respawn|run|paste|source)[a-z-]*(?=\ |$)
    | (pueue|zellij|systemctl|machinectl)\ (.*?\ )??(add|run|action|(re)?start|shell)(?=\ |$)
    | (srun|sbatch|salloc|qsub|bsub|jsrun|pdsh|oarsub|condor_submit|systemd-run|screen|tsp|at)
      (?=\ (?!(-[Vvl]|-ls|--version|--help)$))
    | batch(?=$|\ -f)
    | ssh(?=\ (?!-[GV]|.*(git-(upload|receive|lfs)-|rsync\ --server|scp\ -|sftp$)))  # not a copy
    """,
    re.VERBOSE | re.DOTALL,
)
SOCKETS = {"docker.sock": "Docker", "podman.sock": "Podman", "raylet": "a running Ray"}
PORTS = {2375: "Docker", 2376: "Docker", 8265: "a running Ray", 8786: "a running Dask"}
RAY_CLIENT_PORT = 10001
"""Other servers use it too."""


class HandedOver(TorchpaceError):
    def __init__(self, daemon: str) -> None:
        super().__init__(
            f"The command hands its work to {daemon}, which sees your real folder. Both sides "
            "would run the same code, and it could change your files. Run torchpace inside the "
            "container or job, or in that session, with the command that runs there."
        )


def by_program(words: Sequence[str]) -> str | None:
    match = LAUNCHERS.match(" ".join([Path(words[0]).name, *words[1:]]))
    if match is None:
        return None
    program, *rest = match[0].split()
    return f"`{' '.join([program, *rest[-1:]])}`"


def by_socket(path: Path) -> str | None:
    return SOCKETS.get(re.sub(r"\.\d+$", "", path.name)) if path.exists() else None


def by_port(port: int, pid: int) -> str | None:
    """None if the command has started that server itself."""
    daemon = PORTS.get(port)
    if port == RAY_CLIENT_PORT and b"/ray/_raylet" in Path(f"/proc/{pid}/maps").read_bytes():
        daemon = "a running Ray"
    if daemon is None:
        return None
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(one.laddr.port == port for one in process.net_connections()):
                return None
    return daemon
