"""The axes `view` and `outer`: a view of the train split, and a view of that view.

An entry takes a `Shown` and a `Scene`, and returns a `Shown`. Its name starts with the call it makes.
"""

import gzip
import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import recordkit as rk
from tests.crossed.dividing_entries import WHOLE
from tests.crossed.model import Model, records_of, same
from tests.crossed.world import World, logged_warnings


@dataclass(frozen=True)
class Shown:
    """A Split, and its keys in epoch 0. If other epochs differ, `pool` has all that may come."""

    split: rk.Split
    keys: list
    pool: frozenset = frozenset()
    is_slice: bool = False

    @property
    def possible(self):
        return self.pool | {*self.keys}


@dataclass(frozen=True)
class Scene:
    """`open(path, version)` opens a dataset, and `spare` shares no record with the view so far."""

    world: World
    model: Model
    path: Path
    open: Callable
    spare: Shown


def whole(shown, scene):
    return shown


def slice_plain(shown, scene):
    return Shown(shown.split[1:-1], shown.keys[1:-1], is_slice=shown.is_slice)


def slice_with_step(shown, scene):
    return Shown(shown.split[::2], shown.keys[::2], is_slice=shown.is_slice)


def select(shown, scene):
    rows = scene.world.rng.choices(range(len(shown.keys)), k=len(shown.keys))
    rows += rows[:1] * 3
    return Shown(shown.split.select(rows), [shown.keys[row] for row in rows])


def filter_out(shown, scene):
    field, dropped = scene.model.key_field, {*sorted({*shown.keys})[::3]}

    def keep(batch):
        return np.array(
            [scene.model.key(record) not in dropped for record in records_of(batch, {})]
        )

    keys = [key for key in shown.keys if key not in dropped]
    return Shown(shown.split.filter(keep, fields=[field]), keys)


def balance(shown, scene):
    def labels(keys):
        return Counter(scene.model.records[key]["label"] for key in keys)

    view = shown.split.balance("label")
    counts = labels(keys := scene.model.indexed(view))
    same({*counts}, {*labels(shown.keys)} - {None}, "The classes of a balanced view")
    assert max(counts.values()) - min(counts.values()) <= 1, f"Not balanced: {counts}"
    same({*keys} - {*shown.keys}, set(), "Records from outside the view")
    return Shown(view, keys, frozenset(shown.keys))


def _folds(shown, scene, **options):
    model, held = scene.model, []
    folds = shown.split.folds(3, seed=scene.world.rng.randrange(100), **options)
    field = options.get("group_by", model.key_field)
    for views in folds:
        fit, held_out = map(model.indexed, views)
        same(Counter(fit + held_out), Counter(shown.keys), "The two parts of a fold")
        ours, theirs = ({str(model.records[k][field]) for k in keys} for keys in (fit, held_out))
        same(ours & theirs, set(), f"Values of {field} on both sides of a fold")
        held += held_out
    same(Counter(held), Counter(shown.keys), "The held-out records")
    return Shown(folds[-1][0], fit)


def folds(shown, scene):
    return _folds(shown, scene)


def folds_by_group(shown, scene):
    return _folds(shown, scene, stratify="label", group_by="group")


def _joined(*parts):
    pool = frozenset().union(*(part.possible for part in parts if part.pool))
    keys = [key for part in parts for key in part.keys]
    return Shown(rk.concat([part.split for part in parts]), keys, pool)


def concat_nested(shown, scene):
    return _joined(_joined(shown, scene.spare), shown)


def concat_versions(shown, scene):
    """Join the view with the oldest version of its split that has the same classes."""
    for number, splits in enumerate(scene.model.versions, 1):
        old = scene.open(scene.path, number)["train"]
        if old.schema == shown.split.schema:
            return _joined(shown, Shown(old, splits["train"]))
    raise AssertionError("No version has the view's schema.")


def concat_other_classes(shown, scene):
    """Join a dataset that numbers its classes otherwise. They match by name, or it is refused."""
    world = scene.world
    rows = world.rows(12, classes=world.classes[2::-1])
    batch = world.written({WHOLE: replace(rows, tags=rows.tags[::-1])}, in_dict=False)
    keys = [*world.homes(batch, {})]
    options = {"shuffle": False, "compression": world.options.get("compression")}
    rk.convert(batch.source(), path := world.new_path(), split="train=1", **options)
    other = Shown(split := scene.open(path, None)["train"], scene.model.indexed(split))
    same(sorted(other.keys), sorted(keys), "The records of the other dataset")
    try:
        return _joined(shown, other)
    except rk.InputError:
        assert split.schema != shown.split.schema or "tags" in split.schema, "Refused for nothing."
        return _joined(shown, scene.spare)


def mix(shown, scene):
    spare = scene.spare
    view = rk.mix([shown.split, spare.split], weights=[3, 2], length=40)
    counts = Counter(keys := scene.model.indexed(view))
    same({*keys} - shown.possible - spare.possible, set(), "Records from outside the parts")
    repeats = [counts[key] for key in spare.keys]
    same(sum(repeats), 16, "The second part's share")
    assert max(repeats) - min(repeats) <= 1, f"A part is not repeated evenly: {repeats}"
    return Shown(view, keys, shown.possible | spare.possible)


def check_files(shown):
    """`files` gives no record from outside the view. Only a slice may, and that warns."""
    try:
        with logged_warnings() as said:
            files = {*shown.split.files}
    except rk.InputError:
        assert not shown.is_slice, "The files of a split or a slice were refused."
        return
    if not (shown.is_slice and said) and not any("://" in str(file) for file in files):
        stored = sum(map(_count_records, files))
        assert stored <= len(shown.possible), f"`files` holds {stored} records, not all the view's."


def _count_records(file):
    data, place, count = Path(file).read_bytes(), 0, 0
    data = gzip.decompress(data) if str(file).endswith(".gz") else data
    while place < len(data):
        place, count = place + 16 + struct.unpack_from("<Q", data, place)[0], count + 1
    return count


VIEWS = {
    entry.__name__: entry
    for entry in (
        whole,
        slice_plain,
        slice_with_step,
        select,
        filter_out,
        balance,
        folds,
        folds_by_group,
        concat_nested,
        concat_versions,
        concat_other_classes,
        mix,
    )
}
