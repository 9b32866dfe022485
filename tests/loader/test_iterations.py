"""Looks, breaks, second iterators, saves and restores, in any mix, beside a plain model."""

import json
import logging
import os
import pickle
import random
import signal
import weakref
from functools import partial
from itertools import islice, zip_longest
from multiprocessing import active_children

import numpy as np
import pytest

import recordkit as rk
import recordkit.tensorflow as rktf
import recordkit.torch as rkt
from recordkit.collector import collector_paused
from tests.oracles import VIEWS, flip, ids, labelled, run_python

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")

COUNT, STEP = 46, 6  # Records, and those in a step of all ranks.
STREAM = {"shuffle": "stream", "lanes": 4}  # Of the world sizes here, 3 does not divide that.
LOADERS = {"numpy": rk.Loader, "torch": rkt.load, "workers": partial(rkt.load, num_workers=1)}


class Model:
    """The rules of the manual, on lists. A step is (epoch, the position after it, its records)."""

    def __init__(self, split, epochs, order, world):
        if "bucket_by" in order:  # That order is one of a batch size and a number of ranks.
            options = order | {"epochs": 200, "world_size": world}
            ranks = [rk.Loader(split, STEP // world, rank=r, **options) for r in range(world)]
            self.orders = np.concatenate(steps_of(ranks, None, True)).reshape(-1, COUNT).tolist()
        else:
            unbroken = rk.Loader(split, COUNT, epochs=None, **order)
            self.orders = [ids([batch]) for batch in islice(unbroken, 200)]
        stored = rk.Loader(split, COUNT, epochs=200)
        assert [*map(sorted, self.orders)] == [sorted(ids([batch])) for batch in stored]
        assert sorted(self.orders[0]) == sorted(split["id"])
        self.epochs = epochs
        self.start_at(0)

    def start_at(self, epoch):
        self.next = self.saved = self.steps(epoch)

    def steps(self, first):
        return [
            (epoch, min(at + STEP, COUNT), self.orders[epoch][at : at + STEP])
            for epoch in range(first, first + self.epochs)
            for at in range(0, COUNT, STEP)
        ]

    def consume(self, count):
        """Return what a new iterator gives if it is dropped after `count` batches."""
        steps = self.next
        if count > 1:
            self.next, self.saved = self.steps(steps[count - 1][0] + 1), steps[count:]
        return steps[:count]


def steps_of(iterators, count, in_turn):
    """Return each step's records, in the order of their positions. Each epoch starts at rank 0."""
    steps = [
        [ids([batch]) for batch in step] for step in islice(zip(*iterators, strict=True), count)
    ]
    dealt = (zip_longest(*step) if in_turn else step for step in steps)
    return [[record for part in step for record in part if record is not None] for step in dealt]


def expected(steps):
    return [found for _, _, found in steps]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind in ("numpy", "torch") for seed in range(5)]
    + [(kind, seed) for kind in ("workers", "tensorflow") for seed in range(2)],
)
@pytest.mark.parametrize("order", [{"shuffle": True}, STREAM], ids=["exact", "stream"])
def test_any_mix_of_uses_follows_the_model(numbered, kind, seed, order):
    split = numbered(COUNT, shards=3)
    follow_the_model(split, split, kind, seed, order)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "seed"), [("numpy", 0), ("workers", 1), ("tensorflow", 1)])
def test_a_stream_from_a_store_follows_the_model(numbered, s3, kind, seed):
    local = numbered(COUNT, shards=3)
    remote = rk.open(s3.put(os.path.dirname(local.files[0]), "made"))["train"]
    follow_the_model(local, remote, kind, seed, STREAM)


@pytest.mark.slow
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("order", "seed"), [({"shuffle": True}, 0), (STREAM, 1)])
def test_views_follow_the_model(new_folder, view, order, seed):
    split = VIEWS[view](*(labelled(new_folder(), first, 60) for first in (0, 1000)))
    follow_the_model(split, split, "numpy", seed, order)


@pytest.mark.slow
@pytest.mark.parametrize("order", [{"shuffle": True}, STREAM], ids=["exact", "stream"])
@pytest.mark.parametrize(
    ("kind", "seed"), [("numpy", 0), ("numpy", 1), ("torch", 2), ("workers", 3), ("tensorflow", 0)]
)
def test_buckets_follow_the_model(tmp_path, monkeypatch, kind, seed, order):
    monkeypatch.setattr("recordkit.loader.orders.bucketed.POOL_STEPS", 3)
    rows = [{"id": n, "tokens": [1] * (n * 7 % 11)} for n in range(COUNT)]
    split = rk.convert(rk.sources.Records(rows), tmp_path, split="train=1", shards=3)["train"]
    follow_the_model(split, split, kind, seed, order | {"bucket_by": "tokens", "pad": True})


def follow_the_model(local, split, kind, seed, order):
    worlds = [1, 2, 3] if kind in ("numpy", "torch") else [1, 2]
    if "bucket_by" in order:
        worlds = [worlds[seed % len(worlds)]]
    chance, model = random.Random(seed), Model(local, epochs := 1 + seed % 2, order, worlds[0])
    records = partial(steps_of, in_turn=order != {"shuffle": True})

    def make(state=None):
        world = chance.choice(worlds)
        options = order | {"epochs": epochs, "world_size": world}
        if kind == "tensorflow":
            load = partial(rktf.load, state=state)
            return [load(split, STEP // world, rank=r, **options) for r in range(world)]
        loaders = [LOADERS[kind](split, STEP // world, rank=r, **options) for r in range(world)]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        return loaders

    def look():
        return ids([next(iter(chance.choice(ranks)))])

    def state_of(steps):
        """Return the loaders' state, which must be that with `steps` left."""
        if kind != "tensorflow":
            (state,) = {json.dumps(loader.state_dict()) for loader in ranks}
            return json.loads(state)
        # A dataset has no state of its own. Its user counts the batches.
        plain = rk.Loader(split, STEP, epochs=epochs, **order)
        plain.set_epoch(steps[-1][0] + 1 - epochs)
        kept = iter(plain)
        list(islice(kept, len(model.steps(0)) - len(steps)))
        return plain.state_dict()

    ranks = make()
    actions = ["look", "break", "whole", "twice", "look inside", "restore", "set_epoch"]
    for action in chance.choices(actions[: -1 if kind == "tensorflow" else None], k=25):
        left = len(model.next)
        if action == "look":
            assert set(look()) <= set(model.next[0][2])
        elif action == "set_epoch":
            epoch = chance.randrange(max(0, model.next[0][0] - 2), model.next[0][0] + 2)
            for loader in ranks:
                getattr(loader, "sampler", loader).set_epoch(epoch)
            restored = len(model.next) < len(model.steps(0))
            if not (restored and epoch <= model.next[0][0] < epoch + epochs):
                model.start_at(epoch)
            model.saved = model.next
            if restored:  # Whether or not the position was kept, use it up.
                assert records(ranks, None) == expected(model.next)
                model.start_at(model.next[-1][0] + 1)
        elif action == "restore" and len(model.saved) > 1:
            ranks, model.next = make(state_of(model.saved)), model.saved
            if len(model.next) == len(model.steps(0)) or chance.random() < 0.5:
                assert records(ranks, None) == expected(model.next)
                model.start_at(model.next[-1][0] + 1)
        elif action == "break" and left > 2:
            count = chance.randrange(2, left)
            if model.next[count - 1][1] < COUNT:
                assert records(ranks, count) == expected(model.consume(count))
        elif action == "twice":
            both = list(zip(*ranks, *ranks, strict=True))
            for half in slice(len(ranks)), slice(len(ranks), None):
                given = zip(*(step[half] for step in both), strict=True)
                assert records(given, None) == expected(model.next)
            model.start_at(model.next[-1][0] + 1)
        elif action == "look inside" and left > 3:
            running, count = [iter(loader) for loader in ranks], chance.randrange(1, left - 1)
            seen = records(running, count)
            look()
            copies = make(state_of(model.next[count:]))
            rest = records(running, None)
            assert seen + rest == expected(model.next)
            assert records(copies, None) == rest
            for iterator in running:  # `zip` has asked only the first for more.
                assert next(iterator, None) is None
            model.start_at(model.next[-1][0] + 1)
        elif action == "whole":
            assert records(ranks, None) == expected(model.next)
            model.start_at(model.next[-1][0] + 1)


@pytest.mark.parametrize("load", [rk.Loader, rkt.load, rktf.load])
def test_short_epochs_move_on_and_repeated_looks_warn_once(numbered, caplog, load):
    split = numbered(100)
    loader, plain = load(split, 10, shuffle=True), rk.Loader(split, 10, shuffle=True)
    for _ in range(3):
        next(iter(loader))
        assert ids(islice(loader, 2)) == ids(plain)[:20]
    assert not caplog.records
    assert len({tuple(ids([next(iter(loader))])) for _ in range(5)}) == 1
    assert [(r.levelno, "keep one iterator" in r.message) for r in caplog.records] == [
        (logging.WARNING, True)
    ]


@pytest.mark.parametrize("load", [rk.Loader, rkt.load, rktf.load])
def test_an_epoch_of_one_batch_is_no_look(numbered, load):
    loader = load(numbered(20), 20, shuffle=True)
    assert ids([next(iter(loader))]) != ids([next(iter(loader))])


def test_an_endless_dataset_with_a_state_always_starts_there(numbered):
    split = numbered(100)
    state = rk.Loader(split, 10).state_dict(batches=4)
    dataset = rktf.load(split, 10, epochs=None, state=state)
    assert ids(dataset.take(8)) == ids(dataset.take(8)) == [*range(40, 100), *range(20)]


def test_a_loader_pickled_in_mid_epoch_keeps_its_state(numbered):
    loader = rkt.load(numbered(100), 10, shuffle=True, num_workers=1)
    running = iter(loader)
    list(islice(running, 3))
    assert pickle.loads(pickle.dumps(loader)).state_dict()["position"] == 30


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_loader_works_again_after_its_workers_get_a_signal(numbered, signal_number):
    others, loader = set(active_children()), rkt.load(numbered(50_000), 100, num_workers=2)
    assert len(ids(loader)) == 50_000
    try:
        for worker in set(active_children()) - others:
            os.kill(worker.pid, signal_number)
            worker.join(0.3)
        assert len(ids(loader)) == 50_000
    except RuntimeError:  # PyTorch reports a death from wherever the main thread is.
        assert signal_number == signal.SIGKILL
    for _ in range(2):
        try:
            found = ids(loader)
        except RuntimeError:
            assert signal_number == signal.SIGKILL
    assert found == list(range(50_000))


def test_a_fork_during_the_first_read_of_another_thread(tmp_path):
    script = """
import os, signal, sys, threading, time, recordkit as rk
train = rk.open(sys.argv[1])["train"]
(reader := threading.Thread(target=lambda: train[[1, 50, 7]])).start()
while "pyarrow" not in sys.modules and reader.is_alive():
    time.sleep(0.001)
if not os.fork():
    signal.alarm(30)
    os._exit(train[[3]]["id"][0])
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    records = [{"id": n, "tokens": list(range(n % 9))} for n in range(99)]
    rk.convert(rk.sources.Records(records), tmp_path, shuffle=False, compression="gzip")
    assert run_python("-c", script, tmp_path) == "3\n"


@pytest.mark.parametrize("engine", ["indexed", "graph"])
@pytest.mark.parametrize("width", [8, 5000])
@pytest.mark.parametrize(
    "damage", [partial(flip, offset=20), partial(os.truncate, length=0), os.unlink]
)
def test_ignore_errors_ends(tmp_path, engine, width, damage):
    arrays = {"id": np.arange(1003), "x": np.zeros((1003, width), "u1")}
    split = rk.convert(arrays, tmp_path, split="train=1", shards=4, shuffle=False)["train"]
    dataset = rktf.load(split, 32, engine=engine)
    damage(split.files[2])
    found = ids(dataset.ignore_errors())
    assert found == sorted(set(found))
    assert 502 not in found


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("load", [rk.Loader, rkt.load])
@pytest.mark.parametrize("delivered", [0, 1, 2])
def test_ctrl_c_while_waiting_for_a_batch_keeps_what_was_delivered(
    numbered, load, threads, delivered
):
    def interrupt(record, rng):
        if armed and record["id"] >= 8 * delivered:
            raise KeyboardInterrupt
        return record

    armed, seen = False, []
    loader, armed = load(numbered(64), 8, transform=interrupt, threads=threads), True
    with pytest.raises(KeyboardInterrupt):
        seen.extend(loader)
    assert bool(seen) == bool(delivered)
    assert loader.state_dict()["position"] == 8 * len(seen)


@pytest.mark.parametrize("shuffle", [True, "stream"])
def test_a_dropped_tensorflow_iterator_is_not_left_to_the_collector(numbered, shuffle):
    """The collector may run on the iterator's own thread, which would then wait for itself."""

    def look(dataset):
        next(iterator := iter(dataset))
        return weakref.ref(iterator)

    dataset = rktf.load(numbered(100), 4, shuffle=shuffle)
    with collector_paused():
        assert look(dataset)() is None
