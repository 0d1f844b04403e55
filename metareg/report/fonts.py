"""Letters that matplotlib's own font lacks, such as Chinese and Japanese ones.

matplotlib warns of each one at every drawing, and a warning filter would be the whole process's. So such letters get
a font that has them, or are replaced before anything is drawn.
"""

import html
import re
from functools import cache
from typing import Any

_OWN = "DejaVu Sans"
_BOX = "□"  # about as wide as an ideograph, so that the layout leaves room for one


def _letters(path: str) -> frozenset[str]:
    from matplotlib.font_manager import get_font

    try:
        return frozenset(map(chr, get_font(path).get_charmap()))
    except (OSError, RuntimeError):  # removed since matplotlib listed it, or not scalable
        return frozenset()


@cache
def _own_letters() -> frozenset[str]:
    from matplotlib.font_manager import findfont

    return _letters(findfont(_OWN)) | {"\n"}


def _texts(figure: Any) -> list[Any]:
    from matplotlib.text import Text

    return [text for text in figure.findobj(Text) if not _own_letters().issuperset(text.get_text())]


def use_installed_fonts(figure: Any) -> set[str]:
    """Give the figure's words fonts for their letters. Returns the letters that no installed font has."""
    from matplotlib import get_data_path
    from matplotlib.font_manager import fontManager

    texts, families = _texts(figure), [_OWN]
    lacking = {letter for text in texts for letter in text.get_text()} - _own_letters()
    for font in sorted(fontManager.ttflist, key=lambda font: ("Sans" not in font.name, font.name)):
        installed = not font.fname.startswith(get_data_path())
        if lacking and installed and font.style == "normal" and (found := lacking & _letters(font.fname)):
            families.append(font.name)
            lacking -= found
    for text in texts:
        text.set_fontfamily(families)
    return lacking


def box_letters(figure: Any, letters: set[str] | None = None) -> dict[str, str]:
    """Put a box for each of ``letters``: by default, all that the own font lacks. Returns them, by their text's id."""
    taken: dict[str, str] = {}
    texts = _texts(figure)
    if letters is None:
        letters = {letter for text in texts for letter in text.get_text()} - _own_letters()
    boxes = dict.fromkeys(map(ord, letters), _BOX)
    for text in texts:
        text.set_gid(f"letters-{len(taken)}")
        taken[text.get_gid()] = "".join(c for c in text.get_text() if c in letters or c == _BOX)
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        labels = [label.get_text() for label in axis.get_ticklabels()]
        if letters.intersection("".join(labels)):  # an axis writes its labels afresh at each drawing
            axis.set_ticklabels([label.translate(boxes) for label in labels])
    for text in texts:
        text.set_text(text.get_text().translate(boxes))
    return taken


def restore_letters(svg: str, taken: dict[str, str]) -> str:
    """Undo ``box_letters`` in a drawing for a browser, which has its own fonts."""

    def restored(group: re.Match[str]) -> str:
        letters = iter(taken[group[1]])
        return re.sub(_BOX, lambda _: html.escape(next(letters, _BOX)), group[0])

    return re.sub(r'<g id="(letters-\d+)">.*?</g>', restored, svg, flags=re.DOTALL)
