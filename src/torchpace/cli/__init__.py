"""The `torchpace` command: arguments, progress and printing."""

from .app import main

__all__ = ["main"]
