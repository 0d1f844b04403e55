"""The real data sets, which are not redistributed. docs/data.md says where each is published."""

import os
import sys
from pathlib import Path

import pandas as pd

FOLDER = Path(os.environ.get("METAREG_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def path_of(name: str) -> Path:
    for path in FOLDER.glob(f"{name}.csv*"):
        return path
    print(f"Skipped: {name}.csv was not found. Point METAREG_DATA at a folder that holds it.")
    sys.exit(0)


def load(name: str) -> pd.DataFrame:
    return pd.read_csv(path_of(name))
