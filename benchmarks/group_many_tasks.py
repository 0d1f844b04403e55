"""A tuned fit_group on many tasks of 5 rows, with 50 predictors, under each penalty.

    python benchmarks/group_many_tasks.py [TASKS ...] [--penalties NAME ...] [--rounds COUNT]

It uses only the public functions, so another release's Python can run it for comparison. CPU seconds on one thread,
the least of rounds in which the penalties take turns.
"""

import argparse
from functools import partial

from timing import best_time

import metareg as mr


def compare(tasks: int, penalties: list[str], rounds: int) -> None:
    data = mr.simulate(tasks=tasks, rows_per_task=5, p=50, k=5, seed=0).data
    for penalty in ("l12", "l1inf"):  # compiles
        mr.fit_group("y ~ .", data[:1500], "task", penalty=penalty, lam=0.01)
    least = dict.fromkeys(penalties, float("inf"))
    for turn in range(rounds):
        for penalty in penalties:
            time, fit = best_time(partial(mr.fit_group, "y ~ .", data, "task", penalty=penalty, progress=False), runs=1)
            least[penalty] = min(least[penalty], time)
            if turn == rounds - 1:
                times = f"{least[penalty]:6.2f} s, {least[penalty] / least[penalties[0]]:.1f} times {penalties[0]}"
                found = f"lam {fit.lam:.3g}, objective {fit.objective:.6g}, converged {fit.converged}"
                print(f"{tasks:6,} tasks, {penalty:6}: {times}; {found}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", type=int, default=[500, 5000])
    parser.add_argument("--penalties", nargs="+", default=["l12", "l1inf", "dirty", "shared"])
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    for count in args.tasks:
        compare(count, args.penalties, args.rounds)
