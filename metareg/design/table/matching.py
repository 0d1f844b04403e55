"""Finding new rows' labels among a fit's, which it holds by their spelling."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np
import pandas as pd

from metareg._types import Ints
from metareg.design.table.values import key, spells_number

_ZONED = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9:.]+(Z|[-+][0-9:]+)")


def match(labels: Sequence[object] | pd.Index, known: Sequence[str]) -> Ints:
    """Each label's place in ``known``, or -1: by its spelling, or else as the one equal value of another type."""
    position = {text: at for at, text in enumerate(known)}
    labels = list(labels)
    found = np.array([position.get(key(label), -1) for label in labels], dtype=int)
    for form in (_composed, _instant, _exact, _single):
        # Text is never taken for a number: 1.10 and 1.1 may be two codes.
        lost = [at for at in np.flatnonzero(found < 0) if form in (_composed, _instant) or _is_number(labels[at])]
        places = _places(form, known) if lost else {}
        for at in lost:
            text = key(labels[at])
            place = places.get(form(text), -1)
            if place >= 0 and (form is not _single or _was_single(labels[at]) or _was_single(float(known[place]))):
                found[at] = place
    return found


def _places(form: Callable[[str], Hashable], known: Sequence[str]) -> dict[Hashable, int]:
    forms = [form(text) for text in known]
    times = Counter(forms)
    return {value: at for at, value in enumerate(forms) if value is not None and times[value] == 1}


def _is_number(label: object) -> bool:
    return isinstance(label, int | float | Decimal | np.number | np.bool_)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _instant(text: str) -> pd.Timestamp | None:
    try:
        return pd.Timestamp(text) if _ZONED.fullmatch(text) else None
    except ValueError:
        return None


def _exact(text: str) -> Decimal | None:
    text = {"True": "1", "False": "0"}.get(text, text)
    try:
        return Decimal(text) if spells_number(text) else None
    except InvalidOperation:  # an exponent past Decimal's range
        return None


def _single(text: str) -> float | None:
    """In single precision. Whole numbers are left out, since it would merge large ids."""
    value = _exact(text)
    if value is None or not abs(float(value)) < 2**23 or float(value).is_integer():
        return None
    return float(np.float32(value))


def _was_single(number: object) -> bool:
    return isinstance(number, float | np.floating) and float(np.float32(number)) == float(number)
