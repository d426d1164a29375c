"""Find out whether a change made your PyTorch models slower."""

# Suites import this inside every environment under test, so it imports nothing until it is asked.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._util.errors import TorchpaceError
    from .interactive import compare

__all__ = ["TorchpaceError", "compare"]


def __getattr__(name: str) -> object:
    if name == "compare":
        from .interactive import compare

        return compare
    if name == "TorchpaceError":
        from ._util.errors import TorchpaceError

        return TorchpaceError
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
