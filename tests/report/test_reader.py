"""What names code is printed in place, and gathered at the end of the report."""

import pickle

from metareg.report.page import write_page
from metareg.report.summary import Facts, Grid, Section, Summary, Text
from metareg.report.text import to_text
from metareg.report.wording import advised, join, member

BLOCKS = [
    Facts([(member("linf_radius", "Largest error"), "0.2"), (advised("", "Objective"), "1.5")]),
    Grid(["", "Value"], [["a", "1"]], total=300),
    Text(advised("", "Call more().")),
]
NOTES = [advised("", "See also()."), "Plain.", join(advised("Few tasks.", "Use plan()."), "Truly <few>.")]
SUMMARY = Summary("Title", "fit(x)", "Found.", [Section("Figures", BLOCKS)], NOTES)


def test_the_printed_summary_shows_calls_in_place():
    text = to_text(SUMMARY)
    assert "linf_radius  0.2" in text and "Few tasks. Use plan(). Truly <few>." in text and "see tidy()" in text


def test_the_report_moves_them_to_its_end():
    findings, closing = write_page(SUMMARY, None).split("<main")[1].split("For the analyst")
    assert "Largest error" in findings and "Few tasks. Truly &lt;few&gt;." in findings and "299 more" in findings
    assert "()" not in findings and "linf_radius" not in findings and "1.5" not in findings
    assert "<dt>Note 2</dt><dd>Use plan().</dd>" in closing
    assert all(call in closing for call in ["fit.linf_radius", "tidy()", "more()", "also()", "fit(x)"])


def test_both_wordings_survive_a_pickle():
    assert write_page(pickle.loads(pickle.dumps(SUMMARY)), None) == write_page(SUMMARY, None)
