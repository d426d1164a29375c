"""The one hash behind keys, versions and names. What is stored depends on it."""

import hashlib


def digest(*parts: str | bytes, length: int = 16) -> str:
    """The first hex digits of the SHA-256 of the parts, one after the other. It has 64."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(part.encode() if isinstance(part, str) else part)
    return whole.hexdigest()[:length]
