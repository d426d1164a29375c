"""A suite's cases in the terminal."""

from collections import Counter

from .._util.text import plural
from ..api.listing import Listing
from .console import out


def print_listing(listing: Listing, everything: bool) -> None:
    """Runnable cases are whole names on lines of their own, ready for -b."""
    runnable = [case for case, reason in listing.cases.items() if not reason]
    out.print("".join(f"{case.name}\n" for case in runnable), end="")
    for reason, count in Counter(filter(None, listing.cases.values())).most_common():
        out.print(f"\nCan't run here, {plural(count, 'case')}: {reason}", style="yellow")
        names = [case.name for case, why in listing.cases.items() if why == reason]
        if count > 3 and not everything:
            names = [*names[:2], "... (-b lists all that it matches)"]
        out.print("\n".join(f"  {name}" for name in names), style="dim")

    among = plural(len(listing.cases), "case") + " in the preset 'default'" * listing.is_default
    out.print(f"\n{len(runnable):,} of {among} can run with {listing.label}.")
    if sizes := [f"{name} ({size:,})" for name, size in listing.presets.items()]:
        out.print(f"Presets: {', '.join(sizes)}. Choose one with --preset, or any case with -b.")
