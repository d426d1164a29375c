"""Telling the user's code from what runs around it."""

import re

_NOT_THE_USERS = re.compile(
    r"^<|-packages/torch/|/torchpace/(bench|worker|protocol)/|asv_runner/"
    r"|/python3[\d.t]+/(?!site-packages|dist-packages)"
)


def is_users(path: str) -> bool:
    """Whether a source file is neither Python's, torch's, asv's nor ours."""
    return not _NOT_THE_USERS.search(path)
