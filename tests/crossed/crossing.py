"""The axes, the cases that cover every pair of their entries, and how one case is run.

To add a feature, add an entry to its axis's table. If it cannot meet some other entry, list that pair
in `listed_pairs.py`.
"""

import os
import random
import re
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from unittest import mock

import recordkit as rk
from tests.crossed.dividing_entries import COMPRESSIONS, DIVIDINGS
from tests.crossed.later_entries import LATER
from tests.crossed.listed_pairs import INEXPRESSIBLE, REFUSED
from tests.crossed.model import same
from tests.crossed.operation_entries import OPERATIONS, STARTS
from tests.crossed.reading_entries import (
    FRAMEWORKS,
    ORDERS,
    PADS,
    PLACES,
    RANKS,
    check_epochs,
    options_for,
)
from tests.crossed.schema_entries import CLASSES, SCHEMAS
from tests.crossed.source_entries import SOURCES
from tests.crossed.view_entries import VIEWS, Scene, Shown, check_files
from tests.crossed.world import World

AXES = {
    "source": SOURCES,
    "schema": SCHEMAS,
    "classes": CLASSES,
    "dividing": DIVIDINGS,
    "compression": COMPRESSIONS,
    "start": STARTS,
    "before": OPERATIONS,
    "later": LATER,
    "after": OPERATIONS,
    "view": VIEWS,
    "outer": VIEWS,
    "order": ORDERS,
    "ranks": RANKS,
    "pad": PADS,
    "framework": FRAMEWORKS,
    "place": PLACES,
}
# Where no new pair is to be gained on these axes, the first entry is taken, since it is quickest.
_COSTLY = "start", "before", "after", "ranks", "framework", "place"
REFUSALS = {pair: listed.text for listed in REFUSED for pair in listed.pairs()}
LISTED = {pair for listed in INEXPRESSIBLE for pair in listed.pairs()} | REFUSALS.keys()


@dataclass(frozen=True)
class Case:
    """An entry's name for each axis. `extra` steps, chosen by the seed, make the sequence longer."""

    names: dict[str, str]
    seed: int
    extra: int = 0

    def __str__(self):
        words = self.names | {"seed": self.seed, "extra": self.extra}
        return ",".join(f"{axis}={name}" for axis, name in words.items())

    @classmethod
    def parse(cls, text):
        """Undo `str`. An axis that is left out gets its first entry that fits."""
        names = dict(word.split("=") for word in text.split(","))
        seed, extra = (int(names.pop(name, 0)) for name in ("seed", "extra"))
        return cls(completed(names, lambda axis, chosen: AXES[axis]), seed, extra)

    def pairs(self):
        return {*map(frozenset, combinations(self.names.items(), 2))}


def all_pairs():
    entries = [[(axis, name) for name in table] for axis, table in AXES.items()]
    return [frozenset(pair) for two in combinations(entries, 2) for pair in product(*two)]


@cache
def _clashes(entry):
    return {other for pair in LISTED if entry in pair for other in pair - {entry}}


def fits(axis, name, chosen):
    return _clashes((axis, name)).isdisjoint(chosen.items())


def completed(chosen, ranked):
    """Fill the other axes with no listed pair, or return None. `ranked` orders an axis's entries."""
    left = [axis for axis in AXES if axis not in chosen]
    if not left:
        return {axis: chosen[axis] for axis in AXES}
    if not all(any(fits(axis, name, chosen) for name in AXES[axis]) for axis in left):
        return None
    for name in ranked(left[0], chosen):
        if fits(left[0], name, chosen) and (names := completed(chosen | {left[0]: name}, ranked)):
            return names
    return None


def covering_cases(seed):
    """Return cases in which each possible pair works, and then one for each refused pair."""
    rng, cases = random.Random(seed), []
    wanted = [pair for pair in all_pairs() if pair not in LISTED]
    rng.shuffle(wanted)
    wanted.sort(key=lambda pair: -len(AXES[min(pair)[0]]) * len(AXES[max(pair)[0]]))
    missing = {(axis, name): set() for axis, table in AXES.items() for name in table}
    for a, b in wanted:
        missing[a].add(b)
        missing[b].add(a)

    def most_new_pairs(axis, chosen):
        names = AXES[axis] if axis in _COSTLY else rng.sample([*AXES[axis]], len(AXES[axis]))
        return sorted(names, key=lambda name: -len(missing[axis, name] & chosen.items()))

    for a, b in map(sorted, wanted):
        if b in missing[a] and (names := completed(dict([a, b]), most_new_pairs)):
            cases.append(Case(names, len(cases)))
            for entry in names.items():
                missing[entry] -= names.items()
    for pair in REFUSALS:
        cases.append(Case(completed(dict(sorted(pair)), lambda axis, _: AXES[axis]), len(cases)))
    return cases


def random_case(seed):
    rng = random.Random(seed)
    names = completed({}, lambda axis, _: rng.sample([*AXES[axis]], len(AXES[axis])))
    return Case(names, seed, rng.randrange(7))


def run_case(case, folder):
    """Run a case in an empty folder. A failure says how to run it again."""
    refusals = [REFUSALS[pair] for pair in case.pairs() & REFUSALS.keys()]
    done = []
    try:
        # No test here cuts the power, and waiting for the disk would take most of the time.
        with mock.patch.object(os, "fsync", lambda file: None):
            _run(case, folder, done)
        assert not refusals, f"It was not refused with {refusals}."
    except Exception as error:
        if isinstance(error, rk.InputError) and any(re.search(r, str(error)) for r in refusals):
            return
        raise AssertionError(
            f"{type(error).__name__}: {error}\nSteps so far: {', '.join(done)}\n"
            f"Run it again: python -m scripts.cross --case {case}"
        ) from error


def _steps(case):
    rng = random.Random(case.seed)
    steps = [(axis, case.names[axis]) for axis in ("start", "before", "later", "after")]
    possible = [
        (a, name) for a in ("before", "later") for name in AXES[a] if fits(a, name, case.names)
    ]
    for step in rng.choices(possible, k=case.extra):
        steps.insert(rng.randint(1, len(steps)), step)
    return steps


def _run(case, folder, done):
    entries = {axis: AXES[axis][name] for axis, name in case.names.items()}
    world = World(entries, case.seed, folder)
    for axis, name in _steps(case):
        done.append(name)
        world.copy = None
        AXES[axis][name](world)
    same(rk.verify(world.path), [], "The faults")
    path, model = world.copy or (world.path, world.model)
    with entries["place"](folder) as opened:
        dataset = opened(path, None)
        splits = {n: Shown(dataset[n], keys, is_slice=True) for n, keys in model.splits.items()}
        shown = splits["train"]
        for axis, spare in ("view", "eval"), ("outer", "test"):
            done.append(case.names[axis])
            shown = entries[axis](shown, Scene(world, model, path, opened, splits[spare]))
            same(model.indexed(shown.split), shown.keys, "The records of the view")
            check_files(shown)
        same(model.exported(shown.split.to_arrow()), shown.keys, "The table of the view")
        done.append(case.names["framework"])
        options = entries["order"] | entries["ranks"] | {"seed": case.seed}
        options = options_for(shown.split, options, entries["pad"])
        check_epochs(shown, model, entries["framework"], options)
