"""The axes `start`, `before` and `after`: what is done to the dataset, around the `later` append."""

import io
import os
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from threading import Lock
from types import SimpleNamespace
from unittest import mock

import pyarrow.parquet as pq

import recordkit as rk
from recordkit.cli import main
from tests.crossed.model import same
from tests.crossed.packing_entries import packing, segments_in, segments_of
from tests.crossed.world import logged_warnings, unchanged_if_refused
from tests.oracles import flip, folder_bytes


class Killed(BaseException):
    pass


@contextmanager
def _killed(folder, after=None):
    """Let `after` files be renamed in a folder. Then none is renamed or removed, as after a kill."""
    seen, lock = SimpleNamespace(renames=0, dead=False), Lock()

    def guarded(call, renames):
        def guard(path, *arguments, **options):
            if Path(os.fsdecode(path)).is_relative_to(folder):
                with lock:
                    seen.dead |= renames and seen.renames == after
                    if seen.dead:
                        raise Killed
                    seen.renames += renames
            return call(path, *arguments, **options)

        return guard

    with ExitStack() as stack, suppress(Killed):
        for name in "replace", "rename", "unlink", "remove", "rmdir":
            guard = guarded(getattr(os, name), name in ("replace", "rename"))
            stack.enter_context(mock.patch.object(os, name, guard))
        yield seen


def _stored(folder):
    return {name: data for name, data in folder_bytes(folder).items() if name != "recipe.json"}


def _kill_and_resume(world, batch, **options):
    """In between, the dataset is as before or as after. In the end it has an unstopped run's bytes."""
    with _killed(whole := world.copied()) as seen:
        rk.convert(batch.source(), whole, workers=1, **options)
    with _killed(world.path, world.rng.randrange(seen.renames + 1)):
        rk.convert(batch.source(), world.path, workers=1, **options)
    if world.model.versions and world.open().version == len(world.model.versions):
        world.model.check(world.open())
    elif world.model.versions or _opens(world.path):
        same([*map(len, world.open().values())], [*map(len, rk.open(whole).values())], "The sizes")
    world.convert(batch, resume=True, **options)
    resumed, right = _stored(world.path), _stored(whole)
    differing = [name for name in {*resumed, *right} if resumed.get(name) != right.get(name)]
    same(differing, [], "Files that differ after resuming")


def _opens(path):
    with suppress(rk.RecordkitError):
        return bool(rk.open(path))
    return False


def _check_shares(world):
    """Sizes are exact unless groups or a rule forbid it, and so is a stratified mix of classes."""
    shares, model = world.options.get("split", {}), world.model
    if model.group_by or model.rule:
        return
    field = world.options.get("stratify")
    kinds = {
        name: Counter(model.records[k].get(field) for k in model.splits[name]) for name in shares
    }
    for kind, total in sum(kinds.values(), Counter()).items():
        for name, share in shares.items():
            assert abs(kinds[name][kind] - share * total) < 1.5, f"Unfair shares: {kinds}"


def convert(world):
    world.convert(world.first, **world.options)
    _check_shares(world)


def resumed_convert(world):
    _kill_and_resume(world, world.first, **world.options)
    _check_shares(world)


def packed_convert(world):
    """A packed twin, killed and resumed, holds each split's lists. The case goes on with the plain one."""
    convert(world)
    plain = world.open()
    options, name, list_of = packing(plain.schema, world.options)
    with _killed(path := world.new_path(), world.rng.randrange(8)):
        rk.convert(world.first.source(), path, workers=1, **options)
    packed = rk.convert(world.first.source(), path, resume=True, **options)
    right = {split: segments_of(map(list_of, records)) for split, records in plain.items()}
    same({split: segments_in(each, name) for split, each in packed.items()}, right, "The segments")


def append(world):
    world.append(world.batch())


def resumed_append(world):
    _kill_and_resume(world, world.batch(), **world.appending)


def repeated_append(world):
    """A job that is run twice is refused or warned of. The dataset itself is left alone."""
    batch = world.batch()
    with logged_warnings() as usual:
        world.append(batch)
    path = world.copied()
    with suppress(rk.InputError), unchanged_if_refused(path), logged_warnings() as said:
        rk.convert(batch.source(), path, **world.appending)
        assert len(said) > len(usual), "The same records were appended again with no warning."


def update(world):
    """The first command is run again each night, on a folder in which some parts have grown."""
    grown = world.rng.sample([*world.growing], world.rng.randint(1, len(world.growing)))
    world.growing = {
        name: replace(rows, rows=rows.rows + (world.rows(6).rows if name in grown else []))
        for name, rows in world.growing.items()
    }
    world.convert(batch := world.written(world.growing), update=True, **world.options)
    before = _stored(world.path)
    rk.convert(batch.source(), world.path, update=True, **world.options)
    assert _stored(world.path) == before, "An update with nothing new changed the dataset."


def _check_versions(world, path):
    same(rk.open(path).version, len(world.model.versions), "The version")
    for number, splits in enumerate(world.model.versions, 1):
        same(world.model.read(rk.open(path, version=number)), splits, f"Version {number}")


def repair(world):
    before, path = folder_bytes(world.path), world.new_path()
    rk.repair(world.path, path)
    assert folder_bytes(world.path) == before, "A repair changed its input."
    _check_versions(world, path)
    world.path = path


def killed_repair(world):
    """The output of a repair that was killed either does not open, or is whole."""
    with _killed(whole := world.new_path()) as seen:
        rk.repair(world.path, whole)
    with _killed(path := world.new_path(), world.rng.randrange(seen.renames // 2, seen.renames)):
        rk.repair(world.path, path)
    if _opens(path):
        _check_versions(world, path)
    _check_versions(world, whole)
    world.path = whole


def damage_and_repair(world):
    """A flipped bit loses its record alone. A gzip shard that is cut loses only some of its own."""
    train = rk.open(world.path, version=1)["train"]
    shard, keys = Path(train.files[-1]), world.model.versions[0]["train"]
    if "compression" in world.options:
        os.truncate(shard, shard.stat().st_size - 20)
    else:
        flip(shard, shard.stat().st_size - 6)
    rk.repair(world.path, path := world.new_path())
    kept = len(rk.open(path, version=1)["train"])
    assert len(keys) - (4 if "compression" in world.options else 1) <= kept < len(keys), kept
    world.model.lose(keys[kept:])
    _check_versions(world, path)
    world.path = path


def export(world):
    """The tables hold the source's values, and so does a dataset that is made of them."""
    tables, path, model = world.new_path(), world.new_path(), world.model
    with redirect_stdout(io.StringIO()):
        try:
            main(["export", str(world.path), "-o", str(tables)])
        except SystemExit as stop:
            assert not stop.code, "The export failed."
    for name, keys in model.splits.items():
        same(model.exported(pq.read_table(tables / f"{name}.parquet")), keys, f"{name}.parquet")
    compression = world.options.get("compression")
    model.check(
        rk.convert(rk.sources.Parquet(tables), path, shuffle=False, compression=compression)
    )
    world.copy = path, replace(model, versions=[model.splits])


STARTS = {entry.__name__: entry for entry in (convert, resumed_convert, packed_convert)}

OPERATIONS = {"nothing": lambda world: None} | {
    entry.__name__: entry
    for entry in (
        append,
        resumed_append,
        repeated_append,
        update,
        repair,
        killed_repair,
        damage_and_repair,
        export,
    )
}
