"""All the processes of one run, also those in sessions of their own, as torchrun's are."""

import os
import re
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from .._util.lifetime import thread_states


class ProcessTree:
    def __init__(self, supervisor: int, first: int | None) -> None:
        self._supervisor = psutil.Process(supervisor)
        self._processes: list[psutil.Process] = []
        self._groups = {first} if first else set()
        self._newest = ""

    def stop(self) -> None:
        self._signal(signal.SIGSTOP)

    def finish_stopping(self) -> None:
        """Apart from `stop`, as the search takes a while."""
        while self._refresh():
            self.stop()

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def is_working(self) -> bool:
        """Whether any thread runs, or waits for a core."""
        if self._has_running_thread():
            return True
        self._refresh()
        return self._has_running_thread()

    def memory_bytes(self) -> int:
        """What its processes share counts once. 0 for a single one, whose peak the kernel has."""
        self._refresh()
        own = files = 0
        for process in self._processes if len(self._processes) > 1 else ():
            with suppress(OSError, KeyError):
                sizes = memory_sizes(process.pid, "status")
                with suppress(FileNotFoundError):  # gVisor has none, and what is shared adds up
                    sizes |= memory_sizes(process.pid, "smaps_rollup")
                own += sizes.get("Pss_Anon", sizes["VmRSS"]) + sizes.get("Pss_Shmem", 0)
                if "Pss_Anon" in sizes:  # the share of files would depend on the other side
                    files = max(files, sizes["RssFile"])
        return own + files

    def ports(self) -> set[int]:
        self._refresh()
        found: set[int] = set()
        for process in self._processes:
            with suppress(psutil.Error):
                listening = (c for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
                found.update(connection.laddr.port for connection in listening)
        return found

    def has_gpu_open(self) -> bool:
        return any(
            re.fullmatch(r"/dev/(nvidia\d+|kfd|dxg)", path) for _, path in self._open_files()
        )

    def open_for_writing(self) -> Iterator[tuple[str, float]]:
        """Each file's path, and when it last changed. One that is appended to is a log."""
        for link, path in self._open_files():
            with suppress(OSError):
                info = (link.parents[1] / "fdinfo" / link.name).read_text().split()
                flags, file = int(info[info.index("flags:") + 1], 8), link.stat()
                writes = flags & os.O_ACCMODE and not flags & os.O_APPEND
                if writes and stat.S_ISREG(file.st_mode) and file.st_nlink:
                    yield path, file.st_mtime

    def _open_files(self) -> Iterator[tuple[Path, str]]:
        self._refresh()
        for process in self._processes:
            with suppress(OSError):
                for link in list(Path(f"/proc/{process.pid}/fd").iterdir()):
                    with suppress(OSError):
                        yield link, str(link.readlink())

    def _has_running_thread(self) -> bool:
        return any("R" in thread_states(process.pid) for process in self._processes)

    def _refresh(self) -> bool:
        """Whether there is a new group. It searches only if the machine has a new process."""
        if (newest := Path("/proc/loadavg").read_text().split()[-1]) != self._newest:
            self._newest = newest if newest != "0" else ""  # a sandbox may not count them
            with suppress(psutil.Error):
                self._processes = self._supervisor.children(recursive=True)
        known, self._groups = self._groups, set()
        for process in self._processes:
            with suppress(OSError):
                self._groups.add(os.getpgid(process.pid))
        self._groups.discard(self._supervisor.pid)
        return not self._groups <= known

    def _signal(self, number: int) -> None:
        for group in self._groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)


def memory_sizes(pid: int, file: str) -> dict[str, int]:
    lines = map(str.split, Path(f"/proc/{pid}/{file}").read_text(errors="replace").splitlines())
    return {line[0].rstrip(":"): 1024 * int(line[1]) for line in lines if line[-1:] == ["kB"]}
