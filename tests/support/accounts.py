"""Words that start a program as another user, or on a system that allows less."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

USER, OTHER_GROUP = 12345, 23456
NO_NAMESPACES = [
    *["unshare", "--user", "--map-root-user", "sh", "-c"],
    "echo 0 >/proc/sys/user/max_user_namespaces && "
    'exec setpriv --bounding-set=-all --inh-caps=-all "$@"',
    "sh",
]
"""As in a container."""
IS_ROOT = os.getuid() == 0


def has_namespaces():
    return not subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode


def skip_without_overlay():
    if not has_namespaces():
        pytest.skip("this system gives no namespace")


def as_user(scratch, before=""):
    """From root. Python may lie in root's home, which an overlay then opens to the user."""
    needed = [Path(sys.base_prefix), Path(sys.prefix), Path(__file__)]
    closed = {
        one for path in needed for one in path.resolve().parents if not one.stat().st_mode & 1
    }
    lines = [before]
    for number, folder in enumerate(sorted(closed)):
        upper, work = (scratch / f"{name}{number}" for name in ("upper", "work"))
        options = f"lowerdir={folder},upperdir={upper},workdir={work}"
        lines.append(shlex.join(["mkdir", "-p", str(upper), str(work)]))
        lines.append(shlex.join(["mount", "-t", "overlay", "-o", options, "none", str(folder)]))
    lines.append(f'exec setpriv --reuid={USER} --regid={USER} --groups={OTHER_GROUP} "$@"')
    return ["unshare", "--mount", "sh", "-ec", "\n".join(lines), "sh"]
