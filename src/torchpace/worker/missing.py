"""Telling a name that an older revision lacks from a revision that is broken."""

import os
import re
import sys
import traceback
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import FrameType, ModuleType

from ..protocol import env_vars
from ..protocol.frames import is_users

WRONG_ARGUMENTS = re.compile(
    r"(\w+)[\w.<>]*\(\) (got an unexpected keyword|(takes|missing) .*(positional|keyword-only))"
)


def modules_lacking_a_name(error: BaseException, suite: Path) -> list[str]:
    """The modules in which the suite itself has looked for something in vain."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, TypeError):  # torch and the harness only pass arguments on
        frames = [frame for frame in frames if is_users(frame.f_code.co_filename)]
    while frames and _only_looks_up(frames[-1]):
        frames.pop()
    if frames and not Path(frames[-1].f_code.co_filename).resolve().is_relative_to(suite.resolve()):
        return []
    if isinstance(error, ImportError):
        is_lacking = isinstance(error, ModuleNotFoundError) or "cannot import name" in str(error)
        return [error.name] if error.name and is_lacking else []
    if isinstance(error, AttributeError):
        if isinstance(error.obj, ModuleType):
            return [error.obj.__name__]
        kind = error.obj if isinstance(error.obj, type) else type(error.obj)
        return [base.__module__ for base in kind.__mro__]
    if isinstance(error, TypeError) and (match := WRONG_ARGUMENTS.match(str(error))):
        held = ((n, vars(m).get(match[1])) for n, m in sys.modules.items() if type(m) is ModuleType)
        return [name for name, thing in held if getattr(thing, "__module__", None) == name]
    return []


def is_the_projects(module: str) -> bool:
    """A project's dependencies lie in another virtualenv than its code."""
    name = module.partition(".")[0]
    spec = None
    with suppress(ValueError):  # a module that was made by hand
        spec = None if name in sys.stdlib_module_names else find_spec(name)
    places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    root = Path(os.environ.get(env_vars.CHECKOUT, sys.prefix)).resolve()
    return any(Path(place).parent.resolve().is_relative_to(root) for place in places if place)


def _only_looks_up(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return frame.f_code.co_name == "__getattr__" or module.partition(".")[0] == "importlib"
