"""Today's code gives the first release's answers, and takes every call that any release took."""

import copy
import functools
import json
import re
from pathlib import Path

import pytest
from fixtures.corrected.make import CORRECTED, UNCERTAINTY
from fixtures.release import questions
from fixtures.release2 import questions as later_questions

STORED = Path(questions.__file__).parent
LOADED = 1e-6
# A duality gap of 1e-6 bounds the objective, and so the coefficients only to about its square root.
FRESH = 2e-3
# These files hold their rows and no task covariance, which is learned when it is asked for.
WITHOUT_TASK_COV = {"meta", "group"}
# Rounding noise where a solver stopped: it is no answer about the data.
UNSTABLE = re.compile(r"glance\[gap\]")
# Defaults that are spelt anew, and mean the same in every call that the release took. The fresh fits show that.
SAME_DEFAULTS = {("intercept", "'task'", "None")}


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


def uncertainties(name):
    """The release's limits covered too seldom on uneven data. The tests of coverage judge those that replaced them."""
    released = {question: answer for question, answer in stored(name).items() if UNCERTAINTY.search(question)}
    return released | json.loads(CORRECTED.read_text())[name]


@functools.cache
def fresh_answers(name):
    return questions.answers(questions.fit_again(name))


@functools.cache
def interface():
    return later_questions.interface()


@pytest.fixture(params=["release", "release2"])
def released(request):
    return json.loads((STORED.with_name(request.param) / "interface.json").read_text())


def agree(released, found, tolerance):
    if isinstance(released, float):
        return found == pytest.approx(released, rel=tolerance, abs=tolerance)
    return found == released


def differences(released, found, tolerance):
    """The questions that are now unanswered, or answered with other labels, in another order, or with other values."""
    return [
        question
        for question, answer in released.items()
        if list(found.get(question, [None])) != list(answer)
        or not all(agree(value, found[question][label], tolerance) for label, value in answer.items())
    ]


def breaks(released, found):
    """The parameters by which a call that the release took would now fail, or mean something else."""
    now = {name: (position, kind, default) for position, (name, kind, default) in enumerate(found)}
    broken = []
    for position, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR"):
            kept = any(other == kind for _, other, _ in found)
        elif name not in now:
            kept = False
        else:
            placed = kind == "KEYWORD_ONLY" or now[name][:2] == (position, kind)
            kept = placed and (default in (None, now[name][2]) or (name, default, now[name][2]) in SAME_DEFAULTS)
        if not kept:
            broken.append(name)
    known = {name for name, _, _ in released}
    required = [name for name, kind, default in found if default is None and not kind.startswith("VAR")]
    return broken + [name for name in required if name not in known]


@pytest.mark.parametrize("name", questions.NAMES)
def test_a_loaded_fit_gives_the_released_answers(name):
    released, found = stored(name), questions.answers(questions.load(name))
    solved_anew = {q: released.pop(q) for q in list(released) if name in WITHOUT_TASK_COV and q.startswith("task_cov")}
    assert differences(released, found, LOADED) == []
    assert differences(solved_anew, found, FRESH) == []


@pytest.mark.parametrize("name", questions.NAMES)
def test_a_fresh_fit_gives_the_released_estimates(name):
    released = {q: a for q, a in stored(name).items() if not UNCERTAINTY.search(q) and not UNSTABLE.search(q)}
    assert differences(released, fresh_answers(name), FRESH) == []


@pytest.mark.parametrize("name", questions.NAMES)
def test_a_fresh_fit_gives_the_released_limits_or_their_corrections(name):
    assert differences(uncertainties(name), fresh_answers(name), FRESH) == []


@pytest.mark.parametrize(("factor", "stray"), [(1.1, True), (0.9, True), (1.0001, False)])
def test_wrong_standard_errors_are_caught(factor, stray):
    def scaled(answers):
        return {"tidy[std_error]": {term: error * factor for term, error in answers["tidy[std_error]"].items()}}

    assert "tidy[std_error]" in differences(stored("meta"), scaled(stored("meta")), LOADED)
    assert ("tidy[std_error]" in differences(uncertainties("meta"), scaled(fresh_answers("meta")), FRESH)) == stray


def test_lost_and_reordered_answers_are_caught():
    released = stored("group")
    found = copy.deepcopy(released)
    del found["task_cov[t1]"]
    found["coef"] = dict(reversed(found["coef"].items()))
    found["tidy[lower]"]["0"] = None
    assert set(differences(released, found, FRESH)) == {"task_cov[t1]", "coef", "tidy[lower]"}


def test_functions_take_the_released_calls(released):
    for name, signature in released["functions"].items():
        assert breaks(signature, interface()["functions"][name]) == [], name


def test_errors_and_warnings_keep_their_bases(released):
    for name, bases in released["classes"].items():
        assert set(bases) <= set(interface()["classes"][name]), name


def test_results_keep_their_members(released):
    for result, members in released["results"].items():
        found = interface()["results"][result]
        assert set(members) - set(found) == set(), result
        for name, signature in members.items():
            assert (signature is None) == (found[name] is None), (result, name)
            assert breaks(signature or [], found[name] or []) == [], (result, name)


def test_commands_keep_their_flags(released):
    for command, flags in released["commands"].items():
        found = interface()["commands"][command]
        assert {flag for flag in found if found[flag]["required"]} <= {f for f in flags if flags[f]["required"]}
        for flag, old in flags.items():
            assert found[flag]["choices"] == [""] or set(old["choices"]) <= set(found[flag]["choices"]), flag


def test_a_signature_may_grow_but_not_change():
    data, task = ["data", "POSITIONAL_OR_KEYWORD", None], ["task", "POSITIONAL_OR_KEYWORD", None]
    lam = ["lam", "KEYWORD_ONLY", "'auto'"]
    released = [data, task, lam]
    assert breaks(released, [data, [*task[:2], "None"], ["family", "KEYWORD_ONLY", "'gaussian'"], lam]) == []
    assert breaks(released, [task, data, lam]) == ["data", "task"]
    assert breaks(released, [data, task, [*lam[:2], "'cv'"]]) == ["lam"]
    assert breaks(released, [data, task]) == ["lam"]
    assert breaks(released, [*released, ["family", "KEYWORD_ONLY", None]]) == ["family"]
