"""Data and checks that several test files use."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("METAREG_DATA", ROOT.parent / "shared" / "data"))


def real_path(name):
    for path in DATA.glob(f"{name}.csv*"):
        return path
    pytest.skip(f"{name}.csv is not redistributed; point METAREG_DATA at a folder that holds it")


def real_data(name):
    return pd.read_csv(real_path(name))


def small():
    """Four tasks of six rows, in which y follows a alone."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(24, 3)), columns=["a", "b", "c"])
    data["time"] = np.repeat([0, 1, 2, 4], 6)
    data["y"] = 2 * data.a + 0.1 * random.normal(size=24)
    return data


def words(result):
    """A summary without its line breaks."""
    return " ".join(str(result).split())
