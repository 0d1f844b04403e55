"""Fits side by side: the figures are the fits' own, and users' names stay text in every format."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import small
from markdown_it import MarkdownIt

import metareg as mr

NAMES = ["<b>x</b>", "a|b", "$x_1$ & 50%", r"\input{x}", "[a](b) *c*", "年齢 #1", "~^--"]


class Cells(HTMLParser):
    """The text that a browser would show in each row's cells."""

    def __init__(self, page):
        super().__init__()
        self.rows, self.tags = [], set()
        self.feed(page.replace("\n", ""))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, text):
        self.rows[-1][-1] += text


def numbers(cell):
    return [float(number) for number in re.findall(r"-?[0-9][0-9.e+-]*", cell)]


@pytest.fixture(scope="module")
def fit():
    return mr.fit_meta("y ~ .", small(), "time")


@pytest.fixture(scope="module")
def marked():
    data = mr.simulate(p=len(NAMES), k=2).data.rename(columns={f"x{j}": name for j, name in enumerate(NAMES, 1)})
    return mr.table({"<i>A_1|": mr.fit_meta("y ~ .", data, "task", keep=".")})


def test_the_figures_are_the_fits_own(fit):
    fits = {
        "meta": fit,
        "group": mr.fit_group("y ~ .", small(), "time", lam=0.1),
        "spats": mr.fit_spats("y ~ a + b", small(), "time", lam=0.1, sparsity=0.5),
        "new": fit.adapt(small()[:5]),
    }
    frame = mr.table(fits, level=0.8, digits=7).to_frame()
    for name, each in fits.items():
        for term, row in each.tidy(0.8).set_index("term").iterrows():
            expected = row[["estimate", "lower", "upper"]].dropna().tolist()
            assert numbers(frame.loc[term, name]) == pytest.approx(expected, rel=1e-6)
    assert frame.loc["b", "meta"] == "not selected"
    assert frame.loc["Rows"].tolist() == ["24", "24", "24", "5"]
    assert numbers(frame.loc["(Intercept)", "new"]) == pytest.approx([fits["new"].intercept], rel=1e-6)


def test_a_term_outside_a_formula_is_blank_and_may_be_relabelled(fit):
    frame = mr.table(mr.fit_meta("y ~ b", small(), "time", keep="b"), fit, labels={"a": "Age"}).to_frame()
    assert frame.loc["Age", "(1)"] == "" and frame.loc["Age", "(2)"].startswith("2.0")


def test_the_notes_say_what_the_limits_are(fit):
    kept, shrunk = (mr.fit_meta("y ~ .", small(), "time", **options) for options in ({"keep": "."}, {"lam": 0.5}))
    text = " ".join(str(mr.table(kept, fit, shrunk)).split())
    assert "For (2) and (3), the limits do not allow" in text and "For (3), the estimates are shrunk" in text


def test_a_fit_that_selected_nothing_has_its_column():
    frame = mr.table(mr.fit_meta("y ~ .", small(), "time", lam=1e6)).to_frame()
    assert frame.loc["Rows", "(1)"] == "24" and "a" not in frame.index


def test_names_stay_text_in_html_and_markdown(marked):
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(marked.to_markdown())
    for page in (marked.to_html(), markdown.partition("</table>")[0]):
        cells = Cells(page)
        assert cells.tags <= {"table", "thead", "tbody", "tfoot", "tr", "th", "td", "br"}
        assert cells.rows[0] == ["", "<i>A_1|"]
        assert [row[0] for row in cells.rows[1:] if row[0]][: 1 + len(NAMES)] == ["(Intercept)", *NAMES]


def test_names_stay_text_in_latex(marked):
    latex = marked.to_latex()
    for escaped in (r"\$x\_1\$ \& 50\%", r"\textbackslash{}input\{x\}", "{[}a{]}(b) {*}c{*}", r"\textless{}i"):
        assert escaped in latex
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")} == {1}
    assert not re.search(r"(?<!\\)[%#_]", latex)


def test_names_stay_whole_in_text_and_a_frame(marked, tmp_path):
    assert list(marked.to_frame().index[: 1 + len(NAMES)]) == ["(Intercept)", *NAMES]
    assert marked.to_text(tmp_path / "t.txt") == str(marked) == (tmp_path / "t.txt").read_text("utf-8")
    lines = {name: next(line for line in str(marked).splitlines() if line.startswith(name)) for name in NAMES}
    assert len(lines["年齢 #1"]) == len(lines["a|b"]) - 2


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"names": ["a", "a"]}, "2 different names"),
        ({"names": ["a"]}, "2 different names"),
        ({"labels": {"aa": "Age"}}, "Did you mean 'a'"),
        ({"digits": 0}, "digits"),
        ({"level": 95}, "level"),
    ],
)
def test_a_wrong_option_is_named(fit, options, says):
    with pytest.raises(mr.OptionError, match=says):
        mr.table(fit, fit, **options)


def test_what_is_no_fit_is_refused(fit):
    for given in ((), (fit, small()), (mr.fit_each(["y"], "~ .", small(), "time"),)):
        with pytest.raises(mr.OptionError, match="fit"):
            mr.table(*given)


def test_random_effects_and_likelihoods_are_the_fits_own():
    data = mr.simulate(tasks=15, rows_per_task=8, p=2, k=2, task_sd=0.5, noise=0.5, intercept_sd=1).data
    slopes, level = mr.fit_mixed("y ~ x1 + (x1 | task)", data), mr.fit_mixed("y ~ x1 + (1 | task)", data[1:])
    both = mr.table(slopes, level, mr.fit_meta("y ~ . + (1 | task)", data), digits=7)
    shown = both.to_frame()["(1)"].map(numbers)
    sd = np.sqrt(np.diag(slopes.varcorr))
    assert shown["SD of intercept between tasks"] + shown["SD of x1 between tasks"] == pytest.approx(sd)
    assert shown["Correlation of intercept and x1"] == pytest.approx([slopes.varcorr.iloc[0, 1] / sd.prod()])
    assert shown["Residual SD"] == pytest.approx([slopes.sigma])
    assert shown["AIC"] == pytest.approx([slopes.aic], abs=0.05)
    assert both.to_frame().loc["SD of x1 between tasks", "(2)"] == ""
    assert both.to_frame().loc["Penalty", "(1)"] == ""
    assert "R-squared" not in both.to_frame().index
    text = " ".join(str(both).split())
    assert "restricted (REML)" in text and "different rows" in text


def test_odds_ratios_leave_a_gaussian_fit_alone():
    data = mr.simulate(tasks=15, rows_per_task=12, p=2, k=2, noise=1, intercept_sd=1).data
    binary = mr.fit_mixed("y ~ x1 + (1 | task)", data.assign(y=data.y > 0), family="binomial")
    plain = mr.fit_mixed("y ~ x1 + (1 | task)", data)
    both = mr.table(binary, plain, exponentiate=True, digits=7)
    for name, terms in {"(1)": binary.tidy(exponentiate=True), "(2)": plain.tidy()}.items():
        expected = terms.set_index("term").loc["x1", ["estimate", "lower", "upper"]].tolist()
        assert numbers(both.to_frame().loc["x1", name]) == pytest.approx(expected)
    assert "For (1), the effects are odds ratios." in str(both)
    assert "log odds ratios" in str(mr.table(binary))
    assert "cannot be compared with those of a binary" in " ".join(str(both).split())


@pytest.fixture(scope="module")
def trial():
    data = mr.simulate(tasks=16, rows_per_task=10, p=2, k=2, task_sd=0.5, noise=1, intercept_sd=1).data
    return data.assign(site=data.task, sex=np.where(data.x2 > 0, "Male", "Female"), ill=data.y > 0)


def test_names_read_as_people_write_them_and_labels_reach_every_row(trial):
    fit = mr.fit_mixed("y ~ x1 * sex + (x1 | site)", trial)
    assert {"sex: Male", "x1 × sex: Male", "Groups (site)"} <= set(mr.table(fit).to_frame(readable=True).index)
    shown = mr.table(fit, labels={"x1": "Dose", "sex": "Sex", "site": "Clinic"})
    for label in ("Dose × Sex: Male", "SD of Dose (Clinic)", "Correlation of intercept and Dose (Clinic)"):
        assert label in str(shown)
    assert "Reference level: Female for Sex." in str(shown) and "Tasks" not in str(shown)
    assert "x1 × Men" in str(mr.table(fit, labels={"sex[T.Male]": "Men"}))
    assert {"sex[T.Male]", "Tasks", "SD of x1 between tasks"} <= set(shown.to_frame().index)


def test_errors_p_values_stars_decimals_and_events(trial, fit):
    binary = mr.fit_mixed("ill ~ x1 + (1 | site)", trial, family="binomial")
    shown = mr.table(binary, fit, std_errors=True, p_values=True, stars=True, limits=False, decimals=2)
    frame, (level, slope) = shown.to_frame(), binary.tidy().itertuples()
    assert slope.p_value < 0.001 and level.p_value > 0.05
    assert frame.loc["x1", "(1)"] == f"{slope.estimate:.2f}*** ({slope.std_error:.2f}) p < 0.001"
    assert frame.loc["(Intercept)", "(1)"] == f"{level.estimate:.2f} ({level.std_error:.2f}) p = {level.p_value:.3f}"
    assert frame.loc["Events"].tolist() == [str(trial.ill.sum()), ""] and frame.loc["Tasks"].tolist() == ["16", "4"]
    assert "*" not in frame.loc["a", "(2)"] and "For (2), there are no p-values" in str(shown)
    assert "^{***}$" in shown.to_latex() and "p &lt; 0.001</td>" in shown.to_html()
    assert f"{slope.estimate:.2f}***" in MarkdownIt("commonmark").enable("table").render(shown.to_markdown())


def test_every_grouping_and_the_noise_have_their_rows(trial):
    data = trial.assign(region=trial.task % 4, at=np.arange(160) % 10)
    fit = mr.fit_mixed("y ~ x1 + (1 | region/site)", data, noise="~ sex", serial="at")
    shown = mr.table(fit, digits=7, labels={"region": "Region"}).to_frame(readable=True)["(1)"].map(numbers)
    rows = ["SD of intercept (site:Region)", "SD of intercept (Region)", "Residual SD", "Serial correlation"]
    assert shown[rows].sum() == pytest.approx(fit.variances().estimate.tolist(), rel=1e-5)
    assert shown["Residual SD ratio: sex: Male (vs Female)"] == pytest.approx([np.exp(fit.noise_coef.iloc[1])])
    assert shown["Groups (Region)"] == [4] and shown["ICC"] == pytest.approx([fit.icc.sum()], abs=1e-3)
