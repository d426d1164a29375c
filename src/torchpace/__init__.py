"""Find out whether a change made your PyTorch models slower."""

# Suites import this inside every environment under test, so it imports nothing until it is asked.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._util.errors import TorchpaceError
    from .interactive import compare, rank

__all__ = ["TorchpaceError", "compare", "rank"]


def __getattr__(name: str) -> object:
    if name in ("compare", "rank"):
        from .interactive import compare, rank

        return compare if name == "compare" else rank
    if name == "TorchpaceError":
        from ._util.errors import TorchpaceError

        return TorchpaceError
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
