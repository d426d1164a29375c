"""The global random generators of Python, NumPy and torch, where the program doesn't seed them.

Both sides of a pair get the same seed, so that they do the same work and their outputs can be
compared. Later pairs get other seeds, as lone runs would.
"""

import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial, wraps
from itertools import count
from typing import Any

from ..protocol import env_vars
from .program import AfterImport

_seed: int | None = None
_states: dict[str, int] = {}
"""By module, a checksum of its generator as it was seeded here."""
_own: set[str] = set()
"""The modules whose generator the program has seeded."""
_kept: list[Any] = []


def start(seed: int) -> None:
    """Before the program. Each generator is seeded as it is imported."""
    global _seed
    _seed = seed
    for name in ("random", "numpy.random", "torch"):
        watch = partial(_watch_python if name == "random" else _seed_one, name)
        if name in sys.modules:
            watch(sys.modules[name])
        else:
            sys.meta_path.insert(0, AfterImport(name, watch))


def start_if_asked() -> bool:
    """In a command's first Python, and in each rank. Other children would all draw alike."""
    seed, *taken = os.environ.get(env_vars.SEED, "").split(" ")
    rank = os.environ.get("RANK", "")
    if is_asked := bool(seed) and taken != [rank]:
        os.environ[env_vars.SEED] = f"{seed} {rank}"
        start(int(seed) + (int(rank) if rank.isdecimal() else 0))
    return is_asked


def keep_for_forks() -> None:
    """Python seeds its generator anew in each."""
    if "random" in _own:
        _kept.append(sys.modules["random"].getstate())


def reseed(seed: int) -> None:
    global _seed
    if _seed is None:
        return
    if "torch" in _states and sys.modules["torch"].default_generator.initial_seed() != _seed:
        _own.add("torch")
    if (
        "numpy.random" in _states
        and not sys.modules["numpy.random"].mtrand._rand._bit_generator._seed_seq
    ):
        _own.add("numpy.random")
    if _kept:
        sys.modules["random"].setstate(_kept.pop())
    _seed = seed
    for name in _states.keys() - _own:
        _seed_one(name, sys.modules[name])


def draws() -> int:
    """A checksum of the generators that have been used."""
    now = {name: _state_of(name) for name in sorted(_states)}
    return _checksum([one for one in now.items() if one not in _states.items()])


def algorithms() -> int:
    """A checksum that differs between releases of torch which draw other numbers from one seed."""
    with suppress(Exception):
        torch = sys.modules["torch"]
        own = {"generator": torch.Generator().manual_seed(0), "device": "cpu"}
        drawn = torch.randn(32, **own), torch.rand(4, **own), torch.randperm(9, **own)
        drawn += (torch.randint(99, (4,), **own),)  # type: ignore[assignment]
        return _checksum([f"{number:.2f}" for one in drawn for number in one.tolist()])
    return 0


def _watch_python(name: str, random: Any) -> None:
    usual = random.seed

    @wraps(usual)
    def seed(*args: Any, **options: Any) -> None:
        _own.add(name)
        usual(*args, **options)

    random.seed = seed
    _seed_one(name, random)


def _seed_one(name: str, module: Any) -> None:
    with suppress(AttributeError):
        if name == "random":
            module.setstate(module.Random(_seed).getstate())
        elif name == "numpy.random":  # its own `seed` would look like the program's
            module.mtrand._rand._bit_generator.state = module.MT19937(_seed).state
            module.bit_generator.randbits = partial(_entropy, os.getpid(), count())
        else:
            module.manual_seed(_seed)
        _states[name] = _state_of(name)


def _entropy(pid: int, counter: Iterator[int], bits: int) -> int:
    """For NumPy's `default_rng()`. A loader's processes must not all draw alike."""
    if os.getpid() == pid and _seed is not None:
        return (_seed << 32) + next(counter)
    return int.from_bytes(os.urandom(bits // 8), "big")


def _state_of(name: str) -> int:
    module = sys.modules[name]
    with suppress(Exception):
        if name == "random":
            return hash(module.getstate()[1])
        if name == "numpy.random":
            return hash((*module.get_state()[1].tolist(), module.get_state()[2]))
        of_gpu = module.cuda.get_rng_state().tolist() if module.cuda.is_initialized() else []
        return hash((*module.get_rng_state().tolist(), *of_gpu))
    return 0


def _checksum(value: object) -> int:
    return zlib.crc32(repr(value).encode())
