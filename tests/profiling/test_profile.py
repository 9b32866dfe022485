"""`stats` and `profile`, on a clock that moves only when a test says so."""

import copy
import json
import os
from functools import partial
from importlib import import_module
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
import recordkit.transforms as T
from recordkit import stages
from recordkit.dataset.fetch.mapped import MappedFetcher
from recordkit.format import framing
from recordkit.images.tiles import can_tile
from recordkit.kinds.packed_bits import Bits
from recordkit.profiling import remedies, timing
from recordkit.transforms import render
from tests.oracles import ids

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:No ccache found")


class Clock:
    time = 0.0

    def spend(self, seconds, result=None):
        self.time += seconds
        return result

    def step(self, seconds):
        return lambda batch: self.spend(seconds)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(stages, "now", lambda: clock.time)
    monkeypatch.setattr(remedies, "usable_cores", lambda: 4)
    return clock


def slow(monkeypatch, clock, owner, name, seconds):
    """Make a function of ours take this long."""
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: clock.spend(seconds, real(*given)))


class Foreign:
    def __init__(self, clock, seconds, every=1):
        self.clock, self.seconds, self.every = clock, seconds, every

    def __iter__(self):
        for number in range(40):
            yield self.clock.spend(self.seconds * (number % self.every == 0), {"x": np.ones(3)})


def test_stats_count_what_was_delivered_and_where_the_time_went(numbered, clock):
    split = numbered(1000)
    loader = rk.Loader(split, 10, transform=lambda r, rng: clock.spend(0.001, r), threads=0)
    assert loader.stats()["waiting"] == loader.stats()["records"] == 0
    for number, _ in enumerate(loader, 1):
        clock.spend(0.03)
        assert loader.stats()["records"] == 10 * number
    stats = json.loads(json.dumps(copy.deepcopy(loader).stats()))
    assert stats["bytes"] == sum(map(os.path.getsize, split.files))
    assert (stats["seconds"], stats["waiting"]) == pytest.approx((4, 0.25))
    assert stats["stages"]["function"] == pytest.approx(1)
    assert [*stats["stages"]] == ["fetch", "check", "decode", "transform", "function", "finish"]
    list(islice(loader, 3))
    assert loader.stats().records == 1030


def test_stats_add_up_over_many_quick_blocks(numbered, clock, monkeypatch):
    slow(monkeypatch, clock, MappedFetcher, "fill", 0.002)
    split = numbered(40)
    loader = rk.Loader(split, 4, epochs=100)
    for number, _ in enumerate(loader, 1):
        clock.spend(0.0002)
        assert loader.stats()["records"] == 4 * number
    stats = loader.stats()
    assert stats["bytes"] == 100 * sum(map(os.path.getsize, split.files))
    assert (stats["stages"]["fetch"], stats["waiting"]) == pytest.approx((0.202, 0.202 / 0.402))


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_stats_include_the_work_of_workers(tmp_path, framework):
    rows = [{"tokens": [1] * (n % 9)} for n in range(3000)]
    split = rk.convert(rk.sources.Records(rows), tmp_path, split="train=1")["train"]
    load = import_module(f"recordkit.{framework}").load
    loader = load(split, 7, transform=lambda record, rng: record, num_workers=1, remainder="pad")
    running = iter(loader)
    next(running)
    first = loader.stats()
    list(running)
    stats = loader.stats()
    assert (stats["records"], stats["bytes"]) == (3000, sum(map(os.path.getsize, split.files)))
    assert all(stats["stages"][name] > first["stages"][name] for name in ("check", "function"))


@pytest.fixture
def mixed(tmp_path):
    """Records that need every stage."""
    schema = {
        "bits": rk.Field("bits", (8,)),
        "x": rk.Field("uint8", (8, 8)),
        "t": rk.Field("int64", [None]),
    }
    rows = [{"bits": [1] * 8, "x": np.ones((8, 8), "u1"), "t": [n] * (n % 3)} for n in range(64)]
    return rk.convert(rk.sources.Records(rows, schema=schema), tmp_path, split="train=1")["train"]


@pytest.mark.parametrize(
    ("stage", "owner", "name", "seconds", "advice"),
    [
        ("fetch", MappedFetcher, "find", 0.3, "threads=4"),
        ("check", framing, "first_damage", 0.3, "threads=4"),
        ("transform", render, "map_shares", 0.3, "threads=4"),
        ("finish", Bits, "unpacked", 0.04, "unpack=False"),
    ],
)
def test_the_slow_stage_is_named(mixed, clock, monkeypatch, stage, owner, name, seconds, advice):
    slow(monkeypatch, clock, owner, name, seconds)
    loader = rk.Loader(mixed, 8, transform=T.RandomFlip(), threads=0, epochs=None)
    found = rk.profile(loader, clock.step(0.01))
    assert (found.bottleneck, found.noisy) == (stage, False)
    assert found.speedup == pytest.approx(4.75 if seconds > 0.1 else 5, rel=0.1)
    assert advice in found.advice
    assert stage in str(found)


@pytest.mark.skipif(not can_tile(), reason="the JPEG extension was not built")
@pytest.mark.parametrize(("side", "advice"), [(500, "--shorter-side 256"), (280, "--store tiled")])
def test_photos_get_the_remedy_that_fits_their_size(tmp_path, clock, monkeypatch, side, advice):
    (tmp_path / "in").mkdir()
    for number in range(4):
        Image.new("RGB", (side, side), number).save(tmp_path / f"in/{number}.jpg")
    split = rk.convert(rk.sources.Images(tmp_path / "in"), tmp_path / "out", split="train=1")[
        "train"
    ]
    slow(monkeypatch, clock, render, "map_shares", 0.1)
    monkeypatch.setattr(remedies, "usable_cores", lambda: 1)
    found = rk.profile(rk.Loader(split, 4, transform=T.RandomResizedCrop(224), threads=1), steps=3)
    assert (found.bottleneck, found.waiting) == ("decode", 1)
    assert found.advice.startswith(f"Convert with {advice}")
    assert "counts as decode" in " ".join(str(found).split())


@pytest.mark.parametrize(("every", "seconds"), [(1, 0.03), (8, 0.24)])
def test_a_foreign_loader_gets_the_gain_and_no_stage(clock, every, seconds):
    found = rk.profile(Foreign(clock, seconds, every), clock.step(0.01), steps=48)
    assert (found.bottleneck, found.stages, found.noisy) == ("input", {}, False)
    assert (found.speedup, found.waiting) == pytest.approx((4, 0.75), rel=0.05)
    assert "really ran" in str(found)
    assert rk.profile(Foreign(clock, seconds, every), clock.step(1)).bottleneck == "model"


def test_compiling_is_left_out_and_queued_work_is_waited_for(clock):
    calls, queued = count(), []

    def step(batch):
        queued.append(0.1)
        clock.spend(30 if next(calls) in (0, 1, 70) else 0)
        return {"loss": SimpleNamespace(block_until_ready=wait)}

    def wait():
        while queued:
            clock.spend(queued.pop())

    found = rk.profile(Foreign(clock, 0.001), step)
    assert (found.bottleneck, found.noisy) == ("model", False)
    assert found.seconds == pytest.approx({"real": 0.1, "replayed": 0.1, "alone": 0.001}, rel=0.1)


def test_input_that_slows_the_step_counts_as_waiting(clock):
    last = []

    def step(batch):
        clock.spend(0.01 if last and batch["x"] is last[-1] else 0.02)
        last.append(batch["x"])

    found = rk.profile(Foreign(clock, 0.001), step)
    assert found.waiting == pytest.approx(0.52, abs=0.02)
    assert "uses its cores" in " ".join(str(found).split())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("wait", "gain"), [(0, 1), (0.1, 3)])
def test_a_step_that_takes_longer_on_longer_rows_is_not_taken_for_waiting(clock, seed, wait, gain):
    lengths = np.random.default_rng(seed).permutation(np.geomspace(10, 1500, 51).astype(int))

    class Batches:
        def __iter__(self):
            return (clock.spend(wait, {"tokens": np.ones((8, n))}) for n in lengths)

    each = 0.05 / lengths.mean()
    found = rk.profile(Batches(), lambda b: clock.spend(each * b["tokens"].shape[1]), steps=153)
    assert (found.bottleneck, found.noisy) == ("input" if wait else "model", False)
    assert found.speedup == pytest.approx(gain, rel=0.05)


@pytest.mark.parametrize("framework", [None, pytest.param("torch", marks=pytest.mark.slow)])
def test_a_step_that_changes_its_batch_never_sees_it_changed(numbered, clock, framework):
    load, seen = import_module(f"recordkit.{framework}").load if framework else rk.Loader, set()

    def step(batch):
        seen.update(batch["id"].tolist())
        batch["id"] += 1000
        clock.spend(0.01)

    assert rk.profile(load(numbered(42), 8), step).bottleneck == "model"
    assert seen == {*range(42)}


@pytest.mark.parametrize(
    ("records", "options", "advice"),
    [
        (40, {}, "so small"),
        (400, {}, "threads=4"),
        (400, {"threads": 4}, "pass epochs="),
        (400, {"threads": 4, "epochs": None}, None),
    ],
)
def test_short_epochs_get_their_own_advice(numbered, clock, monkeypatch, records, options, advice):
    slow(monkeypatch, clock, MappedFetcher, "fill", 1)
    found = rk.profile(rk.Loader(numbered(records), 8, **options))
    given = [each for each in ("so small", "threads=4", "pass epochs=") if each in found.advice]
    assert given == [advice] * bool(advice)


def test_a_stall_at_the_start_of_a_cold_disk_is_left_out(numbered, clock, monkeypatch):
    reads, real = count(), MappedFetcher.fill
    seconds = (5 if number == 7 else 0.03 for number in count())
    monkeypatch.setattr(MappedFetcher, "fill", lambda *a: clock.spend(next(seconds), real(*a)))
    monkeypatch.setattr(timing, "_disk_reads", lambda: 10**6 * next(reads))
    found = rk.profile(rk.Loader(numbered(8), 8, epochs=None), clock.step(0.01))
    assert (found.bottleneck, found.speedup) == ("fetch", pytest.approx(4))


def test_rounds_that_disagree_give_no_verdict(clock):
    calls = count()
    found = rk.profile(
        Foreign(clock, 0.001), lambda b: clock.spend(0.03 if next(calls) < 25 else 0.01)
    )
    assert found.noisy
    assert str(found).startswith("The machine is too noisy to tell.")


@pytest.mark.parametrize(
    "framework", [None, *(pytest.param(n, marks=pytest.mark.slow) for n in ("torch", "tensorflow"))]
)
def test_a_loader_stays_where_it_was(numbered, clock, framework):
    def function(record, rng):
        return clock.spend(0.01, record)

    split, load = (
        numbered(40),
        import_module(f"recordkit.{framework}").load if framework else rk.Loader,
    )
    make = partial(load, split, 4, shuffle=True, transform=function, threads=0)
    loader, untouched = make(), make()
    assert ids(loader) == ids(untouched)
    wrapped = loader.map(lambda batch: batch) if framework == "tensorflow" else loader
    assert rk.profile(wrapped, clock.step(0.001), steps=6).bottleneck == "function"
    assert ids(loader) == ids(untouched)
    if framework != "tensorflow":
        running = iter(loader)
        seen, state = ids(islice(running, 3)), loader.state_dict()
        rk.profile(loader, steps=6)
        assert (loader.state_dict(), loader.stats()["records"]) == (state, 92)
        assert seen + ids(running) == ids(untouched)


def test_it_shows_in_a_notebook_and_plots(clock, tmp_path):
    found = rk.profile(Foreign(clock, 0.03), clock.step(0.01))
    assert "<b>The loop waits for its input 75% of the time." in found._repr_html_()
    found.plot(tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (([],), "no batches"),
        ((iter(range(9)), print), "ran out"),
        ((3,), "iterable"),
        (("out",), "not a str"),
        (([1], 2), "function"),
        (([(1, 2)], lambda x, y: x), r"step\(\*batch\)"),
    ],
)
def test_what_cannot_be_profiled_is_refused(given, message):
    with pytest.raises(rk.InputError, match=message):
        rk.profile(*given)
