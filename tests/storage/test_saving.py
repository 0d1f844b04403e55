"""Saved fits: those of every release, damaged ones, and writes that fail."""

import dataclasses
import io
import json
import os
import zipfile
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fixtures.ask import ask
from helpers import ROOT, small
from numpy.testing import assert_allclose

import metareg as mr
from metareg.storage import archive, document, migrations
from metareg.storage.layout import Layout, pack, unpack

FIXTURES = ROOT / "tests" / "fixtures"


def test_every_format_version_has_files():
    assert {path.parent.name for path in FIXTURES.glob("*/meta.metareg")} == {
        f"v{version + 1}" for version in range(archive.FORMAT_VERSION)
    }


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v1/*.metareg")), ids=lambda path: path.stem)
def test_a_file_of_format_1_opens_whole(path, sketches):
    fit, data = mr.load(path), pd.read_csv(path.with_name("rows.csv"))
    answers = json.loads(path.with_name("answers.json").read_text())[path.stem]
    old, new = data[data.task != "t6"], data[data.task == "t6"]
    assert fit.support == answers["support"]
    rows = old[::6] if "adapt" in answers else old[::6].drop(columns="task")
    assert_allclose(fit.predict(rows), answers["predict"], rtol=1e-9)
    assert "<h2>Methods" in fit.to_html() and "Call:" in str(fit) and len(fit.glance()) == 1
    if "adapt" in answers:
        assert_allclose(fit.adapt(new[:5]).predict(new), answers["adapt"], rtol=1e-6)
        assert_allclose(fit.update(data=old).predict(old[::6]), answers["predict"], atol=1e-2)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("v[2-9]*/*.metareg")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_later_file_gives_its_answers(path):
    fit = mr.load(path)
    found = ask(fit, pd.read_csv(path.with_name("rows.csv")))
    for question, answer in json.loads(path.with_name("answers.json").read_text())[path.stem].items():
        assert_allclose(found[question], answer, rtol=1e-6, atol=1e-9, err_msg=question)
    assert "Call:" in str(fit)


def test_every_older_version_has_a_step_to_the_next():
    assert list(migrations.STEPS) == list(range(1, archive.FORMAT_VERSION))


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("v1/*.metareg")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_released_file_is_saved_again_as_it_was(path, tmp_path):
    fit = mr.load(path)
    fit.save(tmp_path / "fit")
    assert str(mr.load(tmp_path / "fit")) == str(fit)


def keys_in(tree):
    """Each kind of record in a document, with its keys."""
    if isinstance(tree, dict) and isinstance(tree.get("value"), dict) and tree.get("is") != "dict":
        yield tree["is"], tuple(sorted(tree["value"]))
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from keys_in(item)


def test_the_layouts_are_those_of_the_present_versions_files():
    files = FIXTURES.glob(f"v{archive.FORMAT_VERSION}/*.metareg")
    found = dict(pair for path in files for pair in keys_in(json.loads(members(path)["fit.json"])))
    assert found == {
        kind: tuple(sorted([*layout.fields, *(["stored"] if layout.members else [])]))
        for kind, layout in document.LAYOUTS.items()
    }


def test_a_layout_saves_every_field():
    only_in_memory = {"Schema": {"subset"}, "Refit": {"covariance", "missed"}}
    for layout in document.LAYOUTS.values():
        fields = {field.name for field in dataclasses.fields(layout.cls)}
        assert fields - set(layout.fields.values()) <= only_in_memory.get(layout.cls.__name__, {"known"})


def test_renaming_a_class_or_a_field_does_not_change_the_document():
    Old, New = (dataclasses.make_dataclass(name, [(field, float)]) for name, field in (("Old", "a"), ("New", "b")))
    layout = Layout(New, "a", a="b")
    record = pack(Old(1.0), {Old: ("kind", Layout(Old, "a"))})
    assert pack(New(1.0), {New: ("kind", layout)}) == record
    assert unpack(record, {"kind": layout}, {}) == New(1.0)


@pytest.fixture
def saved(tmp_path):
    mr.fit_meta("y ~ a + b", small(), "time").save(tmp_path / "fit")
    return tmp_path / "fit"


def members(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def rewrite(path, changes):
    contents = members(path) | changes
    with zipfile.ZipFile(path, "w") as file:
        for name, content in contents.items():
            file.writestr(name, content)


@pytest.mark.parametrize("model", [mr.fit_meta, mr.fit_group, mr.fit_spats])
def test_what_a_file_holds_of_the_data(model, tmp_path):
    data = small().assign(private="top-secret").set_axis([f"patient{i}" for i in range(24)])
    fit = model("y ~ a + b", data, "time")
    for rows in (True, False):
        fit.save(tmp_path / "fit", data=rows)
        held = b"".join(members(tmp_path / "fit").values())
        assert b"private" not in held and b"top-secret" not in held and data.c.to_numpy()[:1].tobytes() not in held
        for mark in (b"patient3", data.a.to_numpy()[:1].tobytes(), data.y.to_numpy()[:1].tobytes()):
            assert (mark in held) == rows


def test_damage_gives_our_error_or_the_same_fit(saved):
    fit = mr.load(saved)
    assert fit.task_cov is not None  # now it is saved, and each summary below need not learn it again
    fit.save(saved)
    whole, summary, random = saved.read_bytes(), str(mr.load(saved)), np.random.default_rng(0)
    refused = 0
    for at in random.integers(len(whole), size=150):
        saved.write_bytes(whole[:at] + (b"" if at % 3 == 0 else bytes([whole[at] ^ 0x55]) + whole[at + 1 :]))
        try:
            assert str(mr.load(saved)) == summary
        except (mr.FileError, mr.LimitError):
            refused += 1
    assert refused > 90


def test_a_wrong_type_or_shape_is_refused(saved):
    whole = members(saved)
    edits = {}
    for kind, keys in dict(keys_in(json.loads(whole["fit.json"]))).items():
        for key in keys:
            tree = json.loads(whole["fit.json"], object_hook=partial(spoiled, kind, key))
            edits[kind, key] = {"fit.json": json.dumps(tree)}
    for name in whole.keys() - {"fit.json"}:
        np.save(buffer := io.BytesIO(), np.load(io.BytesIO(whole[name]))[..., None])
        edits[name] = {name: buffer.getvalue()}
    accepted = []
    for edit, change in edits.items():
        rewrite(saved, whole | change)
        with suppress(mr.FileError):
            mr.load(saved)
            accepted.append(edit)
    assert len(edits) > 100 and accepted == []


def spoiled(kind, key, node):
    if node.get("is") == kind:
        node["value"][key] = [[]]
    return node


def test_a_fault_of_ours_is_not_called_damage(saved, monkeypatch):
    def faulty(value, hint):
        raise TypeError("issubclass() arg 2 must be a class")

    monkeypatch.setattr("metareg.storage.layout._matches", faulty)
    with pytest.raises(mr.FileError, match="the fault is metareg's") as caught:
        mr.load(saved)
    assert "damaged" not in str(caught.value) and isinstance(caught.value.__cause__, TypeError)


def test_a_file_from_a_newer_version(saved):
    document = json.loads(members(saved)["fit.json"]) | {"version": 99, "written_by": "7.0"}
    rewrite(saved, {"fit.json": json.dumps(document)})
    with pytest.raises(mr.FileError, match=r"newer metareg \(7.0.*Upgrade"):
        mr.load(saved)


def test_a_pickled_array_is_not_loaded(saved):
    np.save(buffer := io.BytesIO(), np.array([{}], dtype=object), allow_pickle=True)
    rewrite(saved, {"0.npy": buffer.getvalue()})
    with pytest.raises(mr.FileError, match="damaged"):
        mr.load(saved)


def test_the_unpacked_size_is_limited(saved, monkeypatch):
    fit = mr.load(saved)
    monkeypatch.setattr(archive, "MAX_UNPACKED", 1000)
    for use in (mr.load, fit.save):
        with pytest.raises(mr.LimitError, match="unpacks to"):
            use(saved)


@pytest.mark.parametrize("method", ["save", "to_html"])
def test_a_failed_write_leaves_the_old_file(saved, monkeypatch, method, sketches):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(mr.FileError, match="No space left"):
        getattr(mr.fit_meta("y ~ c", small(), "time"), method)(saved)
    assert saved.read_bytes() == before and os.listdir(saved.parent) == ["fit"]


def test_a_function_of_the_callers_is_not_saved(tmp_path):
    fit = mr.fit_spats("y ~ .", small(), "time", lam=1, sparsity=1, kernel=lambda a, b: a @ b.T)
    with pytest.raises(mr.FileError, match="holds no code"):
        fit.save(tmp_path / "fit")
