"""What the harness has to say beside a number. asv carries nothing but a process's output."""

import json
import os
from typing import Any

PREFIX = "torchpace-message: "
UNUSED_CHECKOUT = "the case imports no code from the revision, so a change to that is not measured"
GRADIENTS_COUNTED = "gradients_counted"
"""A flag of a training step's memory. Results without it lack the gradients."""

_collected: list[dict[str, Any]] | None = None
facts_are_known = False
"""Set where an earlier process of the case has sent them. Asking cuDNN takes a while."""


def collect() -> list[dict[str, Any]]:
    """From now on, append messages to the returned list instead of printing them."""
    global _collected
    _collected = []
    return _collected


def send(**fields: Any) -> None:
    """Pass `fields` to torchpace if it started this process, or else show the notes among them."""
    if _collected is not None:
        _collected.append(fields)
    elif os.environ.get("TORCHPACE_MESSAGES"):
        print_now(**fields)
    else:
        for note in fields.get("notes", []):
            print(f"note: {note}", flush=True)


def print_now(**fields: Any) -> None:
    """For a process that may not live to reply."""
    print("\n" + PREFIX + json.dumps(fields), flush=True)
