"""What a report says, apart from any format. All of its strings are plain text, never markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from .._util.masking import masked
from .._util.text import plural
from ..protocol.metrics import Metric

if TYPE_CHECKING:  # an error message needs the terminal, and should not wait for pydantic
    from ..causes.python_functions import Stacks

Style = Literal["plain", "dim", "warning", "error"]
"""In a terminal, `error` goes to standard error."""


@dataclass(frozen=True)
class Lines:
    """Sentences that each stand alone. Leading spaces indent one in a terminal."""

    texts: Sequence[str]
    style: Style = "plain"


@dataclass(frozen=True)
class Items:
    """A list. An item with more leading spaces belongs to the one above it."""

    texts: Sequence[str]
    style: Style = "plain"


@dataclass(frozen=True)
class Blank:
    """An empty line in a terminal. Other formats space their blocks by themselves."""


@dataclass(frozen=True)
class Column:
    title: str
    align: Literal["<", ">"] = ">"


@dataclass(frozen=True)
class Row:
    name: str
    cells: Sequence[str]
    verdict: str | None = None
    """For its colour."""
    calls: int | None = None
    remarks: Sequence[str] = ()
    """What concerns this row alone."""
    notes: Sequence[str] = ()
    """What other rows may have too."""
    is_unchanged: bool = False
    """A format may fold it away."""

    @property
    def all_remarks(self) -> list[str]:
        """For a format that has a cell for them."""
        calls = [f"in {plural(self.calls, 'call')}"] if self.calls else []
        return [*calls, *self.remarks, *self.notes]


@dataclass(frozen=True)
class Table:
    """The most important rows come first. A name may be long, so each format chooses its place."""

    subject: str
    """What a row's name names, such as `case`."""
    columns: Sequence[Column]
    rows: Sequence[Row]
    counts_calls: bool = False

    @property
    def has_remarks(self) -> bool:
        return self.counts_calls or any(row.all_remarks for row in self.rows)


@dataclass(frozen=True)
class Part:
    text: str
    size: float
    amount: str
    """The size, with its sign and unit."""
    share: str = ""
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Breakdown:
    """The parts of a change."""

    parts: Sequence[Part]
    amount_width: int = 9


Block = Lines | Items | Blank | Table | Breakdown


@dataclass(frozen=True)
class SideValues:
    label: str
    samples: Sequence[float]
    """One for each pair."""
    value: float
    text: str
    """The value, as the table has it."""


@dataclass(frozen=True)
class Distribution:
    metric: Metric
    sides: Sequence[SideValues]


@dataclass(frozen=True)
class Profiles:
    labels: tuple[str, str]
    stacks: "tuple[Stacks, Stacks]"


@dataclass(frozen=True)
class Section:
    heading: str = ""
    blocks: Sequence[Block] = ()
    caption: str = ""
    """For the two pictures below. Like them, it is only on a page."""
    distribution: Distribution | None = None
    profiles: Profiles | None = None


@dataclass
class Document:
    """It holds no secret, so that no format can show one."""

    title: str
    sections: Sequence[Section]
    appendix: Sequence[Section] = ()
    """More about single cases, for which only a page has room."""

    def __post_init__(self) -> None:
        self.title = masked(self.title)
        self.sections, self.appendix = masked(self.sections), masked(self.appendix)


def depths(items: Sequence[str]) -> list[tuple[int, str]]:
    """Each item of a list without its leading spaces, after its depth. The first has depth 0."""
    indents = [len(item) - len(item.lstrip(" ")) for item in items]
    return [(max(0, n - indents[0]) // 2, item[n:]) for n, item in zip(indents, items, strict=True)]
