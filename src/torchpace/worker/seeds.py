"""A script that sets no seed draws other numbers in each run. So must its forks."""

import random
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from .program import AfterImport


class Seeds:
    """Is made before the script starts, and sees which global generators it seeds."""

    def __init__(self) -> None:
        self._has_seeded_python, self._of_torch, usual = False, 0, random.seed

        @wraps(usual)
        def seed(*args: Any, **options: Any) -> None:
            self._has_seeded_python = True
            usual(*args, **options)

        vars(random)["seed"] = seed
        sys.meta_path.insert(0, AfterImport("torch", self._note_torch))

    def for_forks(self) -> Callable[[int], None]:
        """What a fork calls with its pair's seed. Python would seed its own anew in any case."""
        state = random.getstate() if self._has_seeded_python else None

        def reseed(seed: int) -> None:
            random.setstate(state or random.Random(seed).getstate())
            if (
                generator := sys.modules["torch"].default_generator
            ).initial_seed() == self._of_torch:
                generator.manual_seed(seed)
            numpy = sys.modules.get("numpy.random")
            if numpy and numpy.mtrand._rand._bit_generator._seed_seq:  # seeding removes that
                numpy.seed(seed)

        return reseed

    def _note_torch(self, torch: Any) -> None:
        self._of_torch = torch.default_generator.initial_seed()
