"""The command line's reader of text tables, against ``pandas.read_csv`` on the same file, in CPU seconds."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from metareg.cli.readers.source import Source
from metareg.cli.readers.tables import read_table

ROWS = 300_000


def tables():
    """Each with its options for writing and reading, and those for writing alone."""
    random = np.random.default_rng(0)
    task = random.integers(2_000, size=ROWS)
    numbers = pd.DataFrame(random.normal(size=(ROWS, 10))).add_prefix("x").assign(task=task)
    survey = numbers.iloc[:, :4].round(2).mask(random.random((ROWS, 4)) < 0.05)
    survey = survey.assign(
        task=[f"school {t}" for t in task],
        id=np.arange(ROWS),
        age=random.integers(18, 90, ROWS),
        sex=random.choice(["female", "male"], ROWS),
    )
    yield "10 measurements, every digit", numbers, {}, {}
    yield "The same to 3 decimals", numbers.round(3), {}, {}
    yield "The same with decimal commas", numbers.round(3), {"sep": ";", "decimal": ","}, {}
    yield "10 counts", pd.DataFrame(random.poisson(8, (ROWS, 10))).add_prefix("x").assign(task=task), {}, {}
    yield "Text, whole numbers and gaps", survey, {}, {}
    yield "The same, quoted, from Windows", survey, {}, {"quoting": 2, "lineterminator": "\r\n"}


def seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


if __name__ == "__main__":
    print(f"| {ROWS:,} rows | pandas | metareg | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, table, dialect, written in tables():
            table.to_csv(path, index=False, **dialect, **written)
            jobs = partial(pd.read_csv, path, **dialect), partial(read_table, Source(path, {"task", "x0"}, {"task"}))
            theirs, ours = np.min([[seconds(job) for job in jobs] for _ in range(5)], axis=0)
            print(f"| {name} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |")
