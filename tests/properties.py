"""Random studies, and what must hold of any fit to them. ``benchmarks/properties.py`` runs many more than the tests."""

import re
import tempfile
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import metareg as mr
from metareg.cli.readers.source import Source
from metareg.cli.readers.tables import read_table
from metareg.describe.mixed.effects import effect_sentences
from metareg.models.mixed.effect_tests import effect_tests
from metareg.report.summary import Grid
from metareg.report.text import to_text
from metareg.results.members.predictor import model_of
from metareg.results.members.result import summary_of

FIXED = [
    ["x"],
    ["x", "z"],
    ["x", "f", "w"],
    ["x", "z", "I(z^2)"],
    ["x", "h", "x:h"],
    ["x", "f", "h", "f:h"],
    ["x", "z", "f", "z:f"],
    ["x", "z", "w", "x:z"],
]
RANDOM = [["(1 | g)"], ["(1 | g)"], ["(x | g)"], ["(x || g)"], ["(1 | g)", "(1 | site)"], ["(1 | g)", "(1 | item)"]]
FAMILIES = ["gaussian", "gaussian", "gaussian", "binomial", "trials", "poisson", "negative_binomial", "gamma"]


@dataclass(frozen=True)
class Case:
    function: str
    response: str
    fixed: list
    rest: list
    """Bar terms and offsets."""
    options: dict
    data: pd.DataFrame

    @property
    def formula(self):
        return f"{self.response} ~ {' + '.join(self.fixed + self.rest)}"

    @property
    def family(self):
        return self.options.get("family", "gaussian")

    @property
    def selects(self):
        return self.function != "fit_mixed" and "keep" not in self.options

    @property
    def goes_by_column(self):
        """A penalty is on columns, and so are the independent slopes that fit_meta adds, also to find the noise."""
        adds_slopes = self.function == "fit_meta" and ("(1 | g)" in self.rest or self.options.get("noise") == "task")
        return self.selects or (adds_slopes and any(len(term) > 1 or term in "fh" for term in self.fixed))

    @cached_property
    def fit(self):
        return getattr(mr, self.function)(self.formula, self.data, "g", **self.options)

    def given(self, **options):
        return replace(self, options=self.options | options)

    def __str__(self):
        return f"{self.function}({self.formula!r}, {self.options}), {len(self.data)} rows"


def _study(random, family):
    """Tasks of unlike size and noise. Any effect and any variance may be absent."""
    n_tasks = int(random.integers(6, 25))
    g = np.repeat(np.arange(n_tasks), random.integers(3, 16, n_tasks))
    n = len(g)
    data = pd.DataFrame({"g": g, "x": random.normal(size=n), "z": random.exponential(size=n)})
    data = data.assign(
        w=random.normal(size=n_tasks)[g],
        f=random.choice(list("abc"), n),
        h=random.choice(list("pq"), n),
        item=random.integers(6, size=n),
        site=g // 2,
        day=data.groupby("g").cumcount() * 2 + random.integers(2, size=n),
        n=random.integers(2, 12, n),
        times=random.integers(1, 4, n),
    )
    parts = [data.x, data.z - 1, data.w, data.f == "b", data.h == "q", data.x * (data.h == "q")]
    parts += [random.normal(size=n_tasks)[g], data.x * random.normal(size=n_tasks)[g], random.normal(size=6)[data.item]]
    link = np.column_stack(parts).astype(float) @ random.choice([0, 0, -0.3, 0.3, 0.6], len(parts))
    draws = {
        "gaussian": lambda: link + random.standard_t(6, n) * random.lognormal(0, 0.3, n_tasks)[g],
        "binomial": lambda: (link + random.logistic(size=n) > 0).astype(int),
        "trials": lambda: random.binomial(data.n, 1 / (1 + np.exp(-link))),
        "poisson": lambda: random.poisson(np.exp(link + 0.5)),
        "negative_binomial": lambda: random.poisson(np.exp(link + 1) * random.choice([1, random.gamma(2, 0.5)], n)),
        "gamma": lambda: np.exp(link) * random.gamma(3, 1 / 3, n),
    }
    return data.assign(y=draws[family]())


def draw(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    function = pick(*["fit_mixed"] * 10, *["fit_meta"] * 8, "fit_group", "fit_spats")
    family = pick(*FAMILIES) if function in ("fit_mixed", "fit_meta") else "gaussian"
    options = {"family": family.replace("trials", "binomial")} if family != "gaussian" else {}
    rest = list(pick(*RANDOM))
    if family == "gaussian":
        tied = [{"noise": "~ h"}, {"serial": "day"}] if function in ("fit_mixed", "fit_meta") else []
        options |= pick({}, {}, {}, {"noise": "task"}, *tied)
    if function == "fit_mixed":
        options |= pick({}, {"reml": False}, {} if "(1 | item)" in rest else {"errors": "task"})
    elif function == "fit_meta":
        options |= pick({}, {}, {"lam": 0.05}, {"keep": "."}, {"select": "terms"}, {"errors": "model"})
        rest = rest if options.keys() & {"noise", "serial"} else pick(rest, rest, [])
        options |= pick({}, {}, {"slopes": "each"}, {"slopes": "correlated"}) if rest == ["(1 | g)"] else {}
    else:
        options, rest = options | {"lam": 0.1} | ({"sparsity": 0.5} if function == "fit_spats" else {}), []
    rest += pick([], [], [], ["offset(log(n) / 4)"])
    response = "cbind(y, n - y)" if family == "trials" else "y"
    return Case(function, response, pick(*FIXED), rest, options, _study(random, family))


def _close(one, other, what, tolerance=2e-3):
    one, other = np.asarray(one, dtype=float), np.asarray(other, dtype=float)
    gap = np.nanmax(np.abs(one - other) / (1 + np.abs(one)), initial=0)
    assert gap < tolerance and (np.isnan(one) == np.isnan(other)).all(), f"{what} differ by {gap:.2g}"


def _is_separated(fit):
    return hasattr(model_of(fit), "separated") and model_of(fit).separated.any()


def _verdicts(fit):
    """Without the rest of the summary, whose profile limits take many times as long as the fit."""
    if not hasattr(fit, "anova"):
        table = fit.tidy()
        return sorted(zip((sorted(term.split(":")) for term in table.term), table.unclear, strict=True))
    headline = " ".join(effect_sentences(model_of(fit), effect_tests(model_of(fit))))
    return {effect: claim == "none" for effect, claim in claims(headline).items()}


def claims(headline):
    """What the headline says of each effect: its direction as 1 or -1, "some" effect, or "none" established."""
    found = {}
    name = r"\b[xzwfh]\b(?: × [xzwfh]\b)*"
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", headline):
        if crossed := re.search(r"[Tt]he effect of (\w) on .* depends on (\w)\.", sentence):
            found[frozenset(crossed.groups())] = "some"
        elif "do not establish" in sentence:
            found |= {frozenset(each.split(" × ")): "none" for each in re.findall(name, sentence)}
        elif "finite estimate" not in sentence:
            verbs = {"rises with": 1, "is higher": 1, "falls with": -1, "is lower": -1}
            pieces = re.split("(rises with|falls with|is higher|is lower|differs by|depends on)", sentence)
            for verb, text in zip(pieces[1::2], pieces[2::2], strict=True):
                found |= {frozenset(each.split(" × ")): verbs.get(verb, "some") for each in re.findall(name, text)}
    return found


def _same(case, other, rows=slice(None), recoded=False, rescaled=False):
    """``rows`` are the other's that are the case's.

    Without a random part, fit_meta's task slopes vary column by column and count rows. So recoding, beyond being
    ``rescaled``, keeps only the common model.
    """
    one, two = case.fit, other.fit
    assert one.converged and two.converged, "a fit did not converge"
    if _is_separated(one) and recoded:
        return  # what holds a separated effect finite depends on its coding
    level = "common" if recoded and not rescaled and case.function == "fit_meta" and one.varcorr is None else "task"
    _close(one.predict(type="link", level=level), two.predict(type="link", level=level).iloc[rows], "predictions")
    if case.function == "fit_meta" and len(case.data) == len(other.data) and (case.selects or not recoded):
        assert _verdicts(one) == _verdicts(two), "verdicts differ"
    if case.function == "fit_mixed" and len(case.data) == len(other.data):
        if not recoded or case.family != "gaussian" or case.options.get("reml") is False:
            _close(one.loglik - two.loglik, 0, "likelihoods")
        assert _verdicts(one) == _verdicts(two), "verdicts differ"


def order_of_terms_and_rows(case):
    order = np.random.default_rng(0).permutation(len(case.data))
    fixed = [":".join(term.split(":")[::-1]) for term in case.fixed[::-1]]
    _same(case, replace(case, fixed=fixed, rest=case.rest[::-1], data=case.data.iloc[order]), np.argsort(order))


def order_of_levels(case):
    data = case.data.assign(g=100 - case.data.g)
    if not case.goes_by_column:
        data = data.assign(f=pd.Categorical(data.f, list("cab")), h=pd.Categorical(data.h, list("qp")))
    _same(case, replace(case, data=data), recoded=True)


def poly_against_powers(case):
    if "I(z^2)" in case.fixed and not case.goes_by_column:
        _same(case, replace(case, fixed=["x", "poly(z, 2)"]), recoded=True)


def units_and_origins(case):
    data = case.data.assign(x=case.data.x * 1e4, z=case.data.z / 1e3)
    if case.function in ("fit_mixed", "fit_meta"):
        data = data.assign(w=data.w + 1e5)
    _same(case, replace(case, data=data), recoded=True, rescaled=True)


def weights_against_repeated_rows(case):
    """Where the reference says that weights count rows."""
    random_part = case.function == "fit_mixed" or any("|" in term for term in case.rest)
    counted = case.family in ("binomial", "poisson", "negative_binomial") and not case.selects
    plain = case.family == "gaussian" and not random_part and "lam" in case.options and "noise" not in case.options
    if counted or (plain and case.function != "fit_spats"):
        weighted, times = case.given(weights="times"), case.data.times.to_numpy()
        repeated = replace(case, data=case.data.loc[case.data.index.repeat(times)].reset_index(drop=True))
        _same(weighted, repeated, np.cumsum(times) - 1, recoded=True)
        if counted and not _is_separated(weighted.fit):
            _close(weighted.fit.loglik - repeated.fit.loglik, 0, "likelihoods")


def a_file_against_its_frame(case):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.csv" if len(case.data) % 3 else "study.parquet")
        getattr(case.data, f"to_{path.suffix[1:]}")(path, index=False)
        _same(case, replace(case, data=read_table(Source(path, {"g", "y"}, {"g"})).data))


def never_below_a_nested_model(case):
    if case.function != "fit_mixed" or case.options.get("noise") == "task":  # its weights differ with the terms
        return
    case = case.given(reml=False)
    simpler = [replace(case, fixed=case.fixed[:-1] or ["1"])]
    for wider, narrower in [("(x | g)", "(x || g)"), ("(x || g)", "(1 | g)")]:
        if wider in case.rest:
            simpler.append(replace(case, rest=[narrower if term == wider else term for term in case.rest]))
    if len(fewer := [term for term in case.rest if term not in ("(1 | site)", "(1 | item)")]) < len(case.rest):
        simpler.append(replace(case, rest=fewer))
    if case.options.keys() & {"noise", "serial"}:
        simpler.append(case.given(noise="common", serial=None))
    if case.family == "negative_binomial":
        simpler.append(case.given(family="poisson"))
    for other in simpler:
        if not _is_separated(case.fit):
            assert case.fit.loglik > other.fit.loglik - 1e-3, f"{other.fit.loglik - case.fit.loglik:.2g} below {other}"


def limits_hold_their_estimate(case):
    fit = case.fit
    if case.function in ("fit_group", "fit_spats"):
        return
    table = fit.tidy().dropna(subset=["lower", "upper"])
    estimate = table.get("refit", table.estimate)
    assert ((table.lower <= estimate) & (estimate <= table.upper)).all(), "a coefficient is outside its limits"
    if case.function == "fit_mixed":
        tested = table.dropna(subset="p_value")
        assert ((tested.p_value < 0.05) == (tested.lower * tested.upper > 0)).all(), "limits contradict a p-value"
        sds, parts = fit.task_sd(), fit.variances()
        outside = (parts.estimate < parts.lower - 1e-9) | (parts.estimate > parts.upper + 1e-9)
        assert not outside.any(), "a variance is outside its limits"
        assert not ((sds.p_value < 0.01) & (sds.lower == 0)).any(), "an SD's limits contradict its p-value"
    if case.function == "fit_mixed" or fit.varcorr is not None:
        rows = fit.predict(case.data[:20], interval="confidence").dropna()
        assert ((rows.lower <= rows.fit) & (rows.fit <= rows.upper)).all(), "a prediction is outside its limits"


def _printed_rows(summary):
    """For each effect, its rows in the printed tables of coefficients and tests; only the tests, if it has any."""
    found = {}
    for section in summary.sections:
        wanted = section.printed and section.title in ("Fixed effects", "Common coefficients")
        for grid in (block for block in section.blocks if wanted and isinstance(block, Grid)):
            own = {}
            for row in grid.rows:
                effect = frozenset(re.findall(r"\b[xzwfh]\b", row[0]))
                own.setdefault(effect, []).append(dict(zip(["name", *grid.header[1:]], row, strict=True)))
            found |= own
    return found


def claims_follow_from_printed_figures(case):
    summary = summary_of(case.fit)
    text = to_text(summary)
    assert not re.search(r"\bnan\b", text) and max(map(len, text.splitlines())) <= 80, "nan, or a long line"
    if case.function in ("fit_group", "fit_spats"):
        return
    rows = _printed_rows(summary)
    for effect, claim in claims(summary.finding).items():
        if case.function == "fit_mixed":
            (row,) = rows[effect]
            p = float(row["p"].lstrip("<"))
            assert p == 0.05 or (p < 0.05) == (claim != "none"), f"{set(effect)}: {claim} at p = {p}"
            sizes = [row.get("Overall") or row.get("Estimate")]
        elif any(len(term) > 1 for term in case.fixed):
            continue  # such a headline speaks column by column
        else:
            clear = [row for row in rows[effect] if not row["name"].endswith("?")]
            assert bool(clear) == (claim != "none"), f"{set(effect)}: {claim}"
            sizes = [row.get("Refit") or row["Estimate"] for row in clear]
        if claim in (1, -1):
            assert all(np.sign(float(size.replace(",", ""))) == claim for size in sizes), f"{set(effect)}: its sign"


PROPERTIES = [
    limits_hold_their_estimate,
    claims_follow_from_printed_figures,
    order_of_terms_and_rows,
    order_of_levels,
    poly_against_powers,
    units_and_origins,
    weights_against_repeated_rows,
    a_file_against_its_frame,
    never_below_a_nested_model,
]


def check(case, holds):
    """Run a property. No warning but metareg's own may get out."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", mr.MetaregWarning)
        holds(case)
