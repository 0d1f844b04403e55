"""What a result has to say, apart from how it is shown. All text is plain; each format escapes it.

Text that names code is a ``wording.Worded``, which also holds the words for the report's reader.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

PRINTED_ROWS = 15
REPORTED_ROWS = 200


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Facts:
    """Short labels, each with a value or a sentence."""

    rows: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Grid:
    """The most important rows first. ``rows`` need hold only the first ``REPORTED_ROWS`` of ``total``."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    total: int = 0
    source: str = "tidy()"
    """Where the rows that are left out can be found."""
    left: Sequence[int] = (0,)
    """The columns that hold words and not numbers."""
    whole: bool = False
    """Whether even a printed summary shows all of ``rows``."""

    def shown(self, most: int) -> tuple[Sequence[Sequence[str]], str]:
        """At most ``most`` rows, and a line on the rest."""
        rows = self.rows if self.whole else self.rows[:most]
        rest = max(self.total, len(self.rows)) - len(rows)
        where = f": see {self.source}" if self.source else ""
        return rows, f"... and {rest:,} more{where}" if rest else ""


@dataclass(frozen=True)
class Chart:
    """``draw`` gets a matplotlib Axes, and is called only for a report or for ``plot(kind)``."""

    kind: str
    caption: str
    draw: Callable[[Any], None]
    height: float = 3.0
    """In inches, at a width of 4.6."""
    trouble: str = ""
    """A sentence on what is amiss in it, if anything is."""
    reported: bool = True
    """False leaves it to ``plot``, where the report has another that shows the same."""


Block = Text | Facts | Grid | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    printed: bool = True
    """Whether the printed summary has it too, without its charts."""


@dataclass(frozen=True)
class Summary:
    title: str
    call: str
    finding: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    """What the reader should worry about, each with what to do."""
    methods: str = ""

    @property
    def charts(self) -> dict[str, Chart]:
        return {b.kind: b for section in self.sections for b in section.blocks if isinstance(b, Chart)}
