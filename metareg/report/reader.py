"""A Summary as the report's reader gets it, with all that names code gathered for the closing section."""

from dataclasses import dataclass, field, replace

from metareg.report.summary import REPORTED_ROWS, Block, Chart, Facts, Grid, Section, Summary, Text
from metareg.report.wording import advice_in, for_reader


@dataclass
class _Editor:
    advice: dict[str, list[str]] = field(default_factory=dict)
    """By the place in the report that it belongs to."""

    def words(self, text: str, place: str) -> str:
        advice = advice_in(text)
        if advice and advice not in self.advice.setdefault(place, []):
            self.advice[place].append(advice)
        return for_reader(text)

    def notes(self, notes: list[str]) -> list[str]:
        shown: list[str] = []
        for note in notes:
            if words := self.words(note, f"Note {len(shown) + 1}" if for_reader(note) else "Also"):
                shown.append(words)
        return shown

    def block(self, block: Block, place: str) -> Block:
        if isinstance(block, Text):
            return Text(self.words(block.text, place))
        if isinstance(block, Chart):
            return replace(block, caption=self.words(block.caption, place), trouble=self.words(block.trouble, place))
        if isinstance(block, Facts):
            rows = [[self.words(text, for_reader(row[0]) or place) for text in row] for row in block.rows]
            return Facts([(label, value) for label, value in rows if label and value])
        return self.grid(block, place)

    def grid(self, grid: Grid, place: str) -> Grid:
        if grid.shown(REPORTED_ROWS)[1] and grid.source:
            self.advice.setdefault(place, []).append(f"For the rows that are left out, see {grid.source}.")
        header, *rows = ([self.words(cell, place) for cell in row] for row in [grid.header, *grid.rows])
        return replace(grid, header=header, rows=rows, caption=self.words(grid.caption, place), source="")

    def section(self, section: Section) -> Section:
        title = for_reader(section.title)
        blocks = [self.block(block, title) for block in section.blocks]
        return Section(title, [block for block in blocks if block not in (Text(""), Facts([]))])


def edit_for_reader(summary: Summary) -> tuple[Summary, Facts]:
    """The Summary in the reader's words, and the advice that was taken out of it, by where it stood."""
    editor = _Editor()
    edited = replace(
        summary,
        title=for_reader(summary.title),
        finding=editor.words(summary.finding, "The finding"),
        notes=editor.notes(list(summary.notes)),
        sections=[editor.section(section) for section in summary.sections],
        methods=editor.words(summary.methods, "Methods"),
    )
    return edited, Facts([(place, " ".join(advice)) for place, advice in editor.advice.items()])
