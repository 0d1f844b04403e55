"""The properties of ``tests/properties.py`` on many random cases. The arguments are the first seed and the last."""

import runpy
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import metareg as mr

properties = runpy.run_path(str(Path(__file__).resolve().parent.parent / "tests" / "properties.py"))


def main(first=0, last=2_000):
    failed, refused, start = Counter(), 0, time.process_time()
    for seed in range(first, last):
        case = properties["draw"](seed)
        if seed % 50 == 0:
            print(f"At {seed}, after {time.process_time() - start:.0f} CPU seconds", file=sys.stderr, flush=True)
        try:
            properties["check"](case, lambda case: case.fit)
        except mr.MetaregError as error:
            print(f"{seed} refused: {case}: {error}", flush=True)
            refused += 1
            continue
        except Exception:
            print(f"{seed} crashed: {case}: {traceback.format_exc(limit=-3)}", flush=True)
            failed["crash"] += 1
            continue
        for holds in properties["PROPERTIES"]:
            try:
                properties["check"](case, holds)
            except Exception as error:
                failed[holds.__name__] += 1
                place = traceback.extract_tb(error.__traceback__)[-1]
                where = "" if isinstance(error, AssertionError) else f" in {place.filename}:{place.lineno}"
                print(f"{seed} {holds.__name__}: {case}: {error!r}{where}", flush=True)
    print(f"\n{last - first:,} cases, {refused} of them refused, in {time.process_time() - start:.0f} CPU seconds.\n")
    print("| Property | Cases that fail |\n|---|---|")
    print(f"| It fits, with no warning but metareg's | {failed['crash']} |")
    for holds in properties["PROPERTIES"]:
        print(f"| {holds.__name__.replace('_', ' ').capitalize()} | {failed[holds.__name__]} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
