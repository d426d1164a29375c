"""Thresholds and durations, as people type them."""

import re

_NUMBER = r"\s*\+?(\d+\.?\d*|\.\d+)\s*"
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def parse_share(text: object) -> float:
    """`5%` or `0.05`. A bare 5 could mean either 5% or 500%, so it is refused."""
    match = re.fullmatch(rf"{_NUMBER}(%?)\s*", str(text))
    if match and (share := float(match[1]) / (100 if match[2] else 1)) > 0:
        if match[2] or share < 1:
            return share
        raise ValueError(f"{text!r} is ambiguous; write {match[1]}% if that is what you mean")
    raise ValueError(f"{text!r} is no percentage; write one above zero, such as 5% or 0.05")


def parse_seconds(text: object) -> float:
    match = re.fullmatch(rf"{_NUMBER}([a-z]*)\s*", str(text).lower())
    if match and match[2] in _SECONDS and float(match[1]) > 0:
        return float(match[1]) * _SECONDS[match[2]]
    raise ValueError(f"{text!r} is no duration; write one above zero, such as 20s, 2m or 1h")
