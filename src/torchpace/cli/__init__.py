"""The `torchpace` command: arguments, progress and printing, in one file a command."""

from .app import main

__all__ = ["main"]
