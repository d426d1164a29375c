"""Showing the package's log on standard error: progress dimmed, and warnings in yellow."""

import logging


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from ..report.console import err  # rich takes a while to import

        err.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "dim")


def show_log() -> None:
    logger = logging.getLogger("torchpace")
    logger.addHandler(_Handler())
    logger.setLevel(logging.INFO)
    logger.propagate = False  # asv has a handler on the root
