"""Rerun the experiments of both papers through the public interface. docs/papers.md discusses the results.

    python benchmarks/papers.py [PART ...] [--share 0.1] [--redraw]

Tables are printed as Markdown, figures go to docs/figures, and every draw's result to build/papers.
"""

import argparse
import time
from pathlib import Path

import matplotlib
import pandas as pd
import papers_meta
import papers_spats

ROOT = Path(__file__).resolve().parent.parent
# For each part: what yields its rows, what shows them, and the number of repetitions.
PARTS = {
    "recovery": (papers_meta.recovery, papers_meta.show_recovery, 100),
    "group": (papers_meta.group_norms, papers_meta.show_group_norms, 100),
    "mixed": (papers_meta.mixed_model, papers_meta.show_mixed_model, 30),
    "kouno": (papers_meta.kouno, papers_meta.show_kouno, 100),
    "synthetic": (papers_spats.synthetic, papers_spats.show_synthetic, 10),
    "real": (papers_spats.real, papers_spats.show_real, 3),
}


def markdown(table):
    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--share", type=float, default=1, help="of the repetitions, for a quick look")
    parser.add_argument("--redraw", action="store_true", help="show the last run's results again")
    arguments = parser.parse_args()
    matplotlib.use("agg")
    matplotlib.rcParams.update({"font.size": 8, "axes.spines.top": False, "axes.spines.right": False})
    results, figures = ROOT / "build" / "papers", ROOT / "docs" / "figures"
    results.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        run, show, draws = PARTS[part]
        start, path = time.process_time(), results / f"{part}.csv"
        if not arguments.redraw:
            pd.DataFrame(run(max(1, round(arguments.share * draws)))).to_csv(path, index=False)
        print(f"\n## {part} ({time.process_time() - start:.0f} s)")
        for name, shown in show(pd.read_csv(path)).items():
            if isinstance(shown, pd.DataFrame):
                print(f"\n{name}\n\n{markdown(shown)}", flush=True)
            else:
                shown.savefig(figures / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
