"""Numbers and lists as they are written in messages and summaries."""

import difflib
import math
from collections.abc import Collection, Iterable, Sequence


def count(n: int, noun: str, plural: str | None = None) -> str:
    """``count(1200, "row")`` is "1,200 rows"."""
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def clip(value: object, width: int = 60) -> str:
    """A user's name or value on one line, shortened in the middle if need be."""
    text = "".join(c if c.isprintable() else " " for c in str(value))
    return text if len(text) <= width else text[: width - width // 3 - 3] + "..." + text[-(width // 3) :]


def listing(items: Iterable[object], most: int = 6, last: str = "and") -> str:
    """ "a, b and c", or "a, b and 40 more"."""
    items = list(items)
    most += len(items) == most + 1  # "1 more" would take as much room as the item
    words = [clip(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return "".join(words) if len(words) < 2 else f"{', '.join(words[:-1])} {last} {words[-1]}"


def number(value: float | None, digits: int = 3) -> str:
    """A figure to ``digits`` significant digits, without an exponent at everyday sizes."""
    if value is None or math.isnan(value):
        return "NA"
    if value == 0 or math.isinf(value):
        return f"{value + 0:g}".replace("-0", "0")
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def ratio(value: float) -> str:
    """A figure that is read by its distance from 1, of which at least two digits are kept."""
    distance = abs(value - 1)
    if not 1e-14 < distance < 0.1:
        return number(value)
    if distance < 1e-6:
        return f"1 {'+' if value > 1 else '-'} {distance:.1e}"
    return f"{value:.{1 - math.floor(math.log10(distance))}f}"


def suggestion(name: str, known: Sequence[str], *, taken: Collection[str] = (), likeness: float = 0.5) -> str:
    """A sentence that offers the nearest known name that is not ``taken``, with a space before it."""
    folded = {candidate.strip().casefold(): candidate for candidate in known[:50_000] if candidate not in taken}
    near = difflib.get_close_matches(name.strip().casefold()[:100], folded, n=1, cutoff=likeness)
    if near:
        return f" Did you mean {clip(folded[near[0]])!r}?"
    return f" There {'is' if len(known) == 1 else 'are'} {listing(known, 8)}." if known else ""
