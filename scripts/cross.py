"""The long run of the crossed test: random cases, with longer sequences of operations.

python -m scripts.cross --minutes 20 [--seed N] [--jobs 2]
python -m scripts.cross --case source=Csv,schema=text,view=balance,seed=3
"""

import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")

from tests.crossed.crossing import AXES, Case, random_case, run_case


def run_alone(case: Case) -> None:
    logging.getLogger("recordkit").handlers = [logging.NullHandler()]
    logging.getLogger("recordkit").propagate = False
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RECORDKIT_CACHE"] = os.path.join(folder, "cache")
        run_case(case, Path(folder))


def run_until(deadline: float, first: int, step: int) -> Counter[object]:
    """Run the cases of every `step`th seed. Return counts of cases, failures and entries."""
    counts = Counter[object]()
    for seed in count(first, step):
        if time.time() > deadline:
            break
        case = random_case(seed)
        counts.update(["cases", *case.names.items()])
        try:
            run_alone(case)
        except AssertionError as error:
            counts["failures"] += 1
            print(f"{error}\n", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--case", type=Case.parse, help="run just this case, as a failure prints it"
    )
    options = parser.parse_args()
    if options.case:
        run_alone(options.case)
        print(f"Passed: {options.case}")
        return 0
    deadline, first = time.time() + 60 * options.minutes, (options.seed + 1) * 1_000_000
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [
            pool.submit(run_until, deadline, first + n, options.jobs) for n in range(options.jobs)
        ]
        counts = sum((job.result() for job in jobs), Counter[object]())
    for axis, table in AXES.items():
        print(f"{axis}: " + ", ".join(f"{name} {counts[axis, name]}" for name in table))
    print(f"{counts['cases']:,} cases, {counts['failures']:,} failures")
    return int(counts["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
