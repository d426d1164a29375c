"""The generated sections of a page that is otherwise written by hand."""

import re
from collections.abc import Mapping
from pathlib import Path


def with_sections(page: Path, sections: Mapping[str, str]) -> str:
    """The page as it is, with fresh text between the markers of each section."""
    text = page.read_text()
    for name, section in sections.items():
        start, end = f"<!-- generated: {name} -->\n", "<!-- end -->"
        place = re.search(f"{start}(.*?){end}", text, re.DOTALL)
        if not place:
            raise ValueError(f"{page.name} lacks the markers {start.strip()} and {end}.")
        text = f"{text[: place.start(1)]}\n{section}\n{text[place.end(1) :]}"
    return text
