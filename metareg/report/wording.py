"""Text for two audiences: the analyst, who prints a summary, and the report's reader, who has never seen Python."""

from typing import Self


class Worded(str):
    """As a string it is what the analyst sees printed. The report shows ``reader``, and ends with the ``advice``.

    It can stand wherever a Summary holds text. Formatting or adding strings gives the printed words alone: ``join``
    keeps both.
    """

    reader: str
    advice: str

    def __new__(cls, printed: str, reader: str = "", advice: str = "") -> Self:
        text = super().__new__(cls, printed)
        text.reader, text.advice = reader, advice
        return text


def for_reader(text: str) -> str:
    return text.reader if isinstance(text, Worded) else text


def advice_in(text: str) -> str:
    return text.advice if isinstance(text, Worded) else ""


def advised(text: str, advice: str) -> Worded:
    """Words for everyone, then a sentence that names code. With no ``text``, it is for the analyst alone."""
    return join(text, Worded(advice, "", advice))


def member(name: str, reader: str) -> Worded:
    """A figure's label: its ``name`` in the code when printed, and the ``reader``'s words in the report."""
    return Worded(name, reader, f"In Python, fit.{name}.")


def join(*parts: str) -> Worded:
    """Sentences one after another, for each audience. Empty ones are left out."""
    versions = (parts, map(for_reader, parts), map(advice_in, parts))
    return Worded(*(" ".join(filter(None, version)) for version in versions))
