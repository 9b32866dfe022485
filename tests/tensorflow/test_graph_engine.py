"""The places that the graph engine exists for: graphs, checkpoints, SavedModels and the service."""

import json
import os
import shutil
from functools import partial
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from tests.oracles import as_lists, every_kind, ids, run_python

pytestmark = pytest.mark.slow

# Records, bits in each, and compression. Small and large records take different paths.
SHAPES = {"small": (403, 24, None), "large": (103, 40_000, None), "gzip": (403, 24, "gzip")}


def grids(name):
    count, bits, _ = SHAPES[name]
    return np.random.default_rng(0).integers(0, 2, (count, bits), "u1")


@pytest.fixture(autouse=True)
def small_buffer(monkeypatch):
    """Let these few records make several stretches, and outlast what is read ahead."""
    monkeypatch.setattr("recordkit.tensorflow.graph.SHUFFLE_RECORDS", 6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    for name, (count, _, compression) in SHAPES.items():
        source = rk.sources.Arrays({"id": np.arange(count), "grid": grids(name)}, bits="grid")
        options = {"shuffle": False, "shards": 25, "compression": compression}
        rk.convert(source, folder / name, split="train=1", **options)
    return folder


def load(folder, name, **options):
    return rktf.load(rk.open(folder / name)["train"], 8, engine="graph", **options)


def in_a_session(input_fn):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        batch, batches = tf.compat.v1.data.make_one_shot_iterator(input_fn()).get_next(), []
        while True:
            try:
                batches.append(session.run(batch))
            except tf.errors.OutOfRangeError:
                return batches


@pytest.mark.parametrize("name", SHAPES)
def test_an_input_fn_gives_every_record(folder, name):
    batches = in_a_session(lambda: load(folder, name, shuffle=name != "gzip"))
    assert sorted(seen := ids(batches)) == list(range(SHAPES[name][0]))
    assert np.array_equal(np.concatenate([batch["grid"] for batch in batches]), grids(name)[seen])


@pytest.mark.parametrize("seed", range(6))
def test_stretches_make_whole_batches_for_any_slice_and_rank(folder, monkeypatch, seed):
    random, remainder = np.random.default_rng(seed), ("keep", "drop", "pad")[seed % 3]
    monkeypatch.setattr("recordkit.tensorflow.graph._PARSED_BYTES", 1000)
    size, start = map(int, random.integers(3, 9, 2))
    # One rank has a record more than the other, and with it perhaps a step more.
    split = rk.open(folder / ("small", "large")[seed // 3])["train"][start:][: size * 10 + 1]
    options = {"remainder": remainder, "world_size": 2, "shuffle": seed % 2 == 0}
    seen = []
    for rank in range(2):
        batches = list(rktf.load(split, size, rank=rank, engine="graph", **options))
        assert len(batches) == len(rk.Loader(split, size, **options))
        assert {len(batch["id"]) for batch in batches[:-2]} == {size}
        seen += [
            n for b in batches for n in b["id"].numpy()[np.array(b.get("__mask__", True))].flat
        ]
    assert len(set(seen)) == len(seen) == len(split) - (remainder == "drop")
    assert set(seen) <= set(split["id"])


def test_whole_numbers_are_cut_out_of_records_at_their_extremes(tmp_path):
    dtypes = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
    arrays = {d.name: np.array([np.iinfo(d).min, 0, 127, np.iinfo(d).max], d) for d in dtypes}
    split = rk.convert(arrays, tmp_path, split="train=1", shuffle=False)["train"]
    (batch,) = in_a_session(lambda: rktf.load(split, 4, engine="graph"))
    assert {n: c.tobytes() for n, c in batch.items()} == {n: c.tobytes() for n, c in arrays.items()}


def test_every_kind_of_field_is_the_same_in_an_input_fn(tmp_path):
    grid = rk.sources.Arrays({"grid": grids("large")}, bits="grid")
    for number, (source, compress) in enumerate([(every_kind(45), None), (grid, "grid")]):
        split = rk.convert(source, tmp_path / str(number), compress=compress)["train"]
        (theirs,) = rk.Loader(split, 200)
        (ours,) = in_a_session(partial(rktf.load, split, 200, engine="graph"))
        for name, column in ours.items():
            if isinstance(column, tf.compat.v1.ragged.RaggedTensorValue):
                column = tf.RaggedTensor.from_row_splits(column.values, column.row_splits)
            else:
                column = tf.constant(column)
            assert as_lists(column) == as_lists(theirs[name])


def test_ranks_take_equal_steps_in_an_input_fn(numbered):
    split = numbered(17)
    batches = in_a_session(lambda: rktf.load(split, 4, rank=1, world_size=2, engine="graph"))
    assert [len(batch["id"]) for batch in batches] == [4, 3, 1]


@pytest.mark.parametrize("name", ["small", "large"])
def test_load_can_be_called_in_a_tf_function(folder, name):
    @tf.function(autograph=False)
    def weighted():
        def add(total, batch):
            return total + tf.reduce_sum(batch["id"][:, None] * tf.cast(batch["grid"], tf.int64))

        return load(folder, name, shuffle=True).reduce(np.int64(0), add)

    assert weighted() == grids(name).sum(axis=1) @ np.arange(SHAPES[name][0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("small", {}),
        ("small", {"shuffle": True, "remainder": "drop"}),
        ("large", {"shuffle": True}),
        ("gzip", {"shuffle": True, "remainder": "pad"}),
    ],
)
def test_a_checkpoint_resumes_exactly(folder, tmp_path, name, options):
    batches, restored = (load(folder, name, epochs=3, **options) for _ in range(2))
    iterator, steps = iter(batches), len(batches) // 3
    saves, seen = [], []
    for count in 0, 3, steps - 3, 5:
        seen += islice(iterator, count)
        saves.append((len(seen), tf.train.Checkpoint(it=iterator).write(f"{tmp_path}/{count}")))
    seen += iterator
    assert len(seen) == 3 * steps
    for done, path in saves:
        tf.train.Checkpoint(it=(resumed := iter(restored))).read(path).assert_consumed()
        assert ids(resumed) == ids(seen[done:])


def test_a_checkpoint_resumes_in_mid_shard(numbered, tmp_path):
    split = numbered(150_000, shards=2, compression="gzip")
    iterator, resumed = (iter(rktf.load(split, 5000, shuffle=True, epochs=2)) for _ in range(2))
    next(iterator)
    tf.train.Checkpoint(it=resumed).read(tf.train.Checkpoint(it=iterator).write(f"{tmp_path}/it"))
    assert ids(resumed) == ids(iterator)


@pytest.mark.parametrize("shuffle", [False, "stream"])
def test_a_checkpoint_of_the_indexed_engine_names_state(numbered, tmp_path, shuffle):
    batches = rktf.load(numbered(40), 8, shuffle=shuffle, engine="indexed")
    for iterator in iter(batches), iter(batches.map(dict).prefetch(1)):
        for _ in range(2):
            with pytest.raises(rk.InputError, match="state="):
                tf.train.Checkpoint(it=iterator).save(tmp_path / "it")
            next(iterator)
    theirs = tf.data.Dataset.range(3).map(
        tf.autograph.experimental.do_not_convert(lambda n: tf.numpy_function(abs, [n], tf.int64))
    )
    with pytest.raises(tf.errors.FailedPreconditionError, match="PyFunc"):
        tf.train.Checkpoint(it=iter(theirs)).save(tmp_path / "it")


def test_a_saved_model_reads_and_resumes_where_recordkit_is_absent(folder, tmp_path):
    module, expected = tf.Module(), {}
    for name in SHAPES:
        make = partial(load, folder, name, shuffle=True, epochs=2)
        setattr(module, name, tf.function(make, [], autograph=False))
        iterator = iter(make())
        start = ids(islice(iterator, 5))
        tf.train.Checkpoint(it=iterator).write(f"{tmp_path}/{name}")
        expected[name] = [start + (rest := ids(iterator)), rest]
    module.grids = load(folder, "large", x="grid")
    module.first = tf.function(lambda: next(iter(module.grids)), [], autograph=False)
    tf.saved_model.save(module, f"{tmp_path}/model")
    script = """
import json, sys
sys.modules["recordkit"] = None
import numpy as np, tensorflow as tf
module, found = tf.saved_model.load("model"), {}
np.save("first.npy", module.first())
for name in sys.argv[1:]:
    whole, resumed = iter(getattr(module, name)()), iter(getattr(module, name)())
    tf.train.Checkpoint(it=resumed).read(name)
    found[name] = [np.concatenate([b["id"] for b in it]).tolist() for it in (whole, resumed)]
print(json.dumps(found))
"""
    found = json.loads(run_python("-c", script, *SHAPES, cwd=tmp_path))
    assert found == expected
    assert np.array_equal(np.load(tmp_path / "first.npy"), grids("large")[:8])


SERVICE = """
import ctypes, fcntl, json, os, signal, socket, struct, sys

# TensorFlow's servers listen on every interface, so run them in a network that has only loopback.
if sys.platform != "linux" or ctypes.CDLL(None).unshare(0x40000000):  # CLONE_NEWNET
    print("null")
    sys.exit()
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))  # Bring loopback up.
signal.alarm(200)  # An epoch that never ends must fail the test.

import tensorflow as tf, recordkit as rk, recordkit.tensorflow as rktf

sys.modules["recordkit.tensorflow.graph"].SHUFFLE_RECORDS = 6
service, found = tf.data.experimental.service, []
dispatcher = service.DispatchServer()
config = service.WorkerConfig(dispatcher_address=dispatcher.target.split("://")[1])
workers = [service.WorkerServer(config) for _ in range(2)]
for name, options in json.loads(sys.argv[2]):
    batches = rktf.load(rk.open(f"{sys.argv[1]}/{name}")["train"], 8, engine="graph", **options)
    spread = service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher.target)
    batches = batches.apply(spread).as_numpy_iterator()
    found.append([b["id"][b.get("__mask__", ...)].tolist() for b in batches])
print(json.dumps(found), flush=True)
os._exit(0)
"""


def test_the_data_service_gives_each_record_once_in_each_epoch(folder):
    cases = [
        ("small", {"epochs": 3, "shuffle": True}),
        ("large", {"epochs": 3, "shuffle": True, "remainder": "pad"}),
        ("large", {"epochs": 1, "remainder": "drop"}),
        ("gzip", {"epochs": 2, "shuffle": True, "remainder": "drop"}),
    ]
    tf.random.set_seed(None)  # An earlier test may have left one, which changes the local order.
    found = json.loads(run_python("-c", SERVICE, folder, json.dumps(cases)))
    if found is None:
        pytest.skip("needs the right to make a network namespace")
    for (name, options), batches in zip(cases, found, strict=True):
        # Workers race, so the batches come in any order. But they are those of a local iterator.
        local = load(folder, name, **options).as_numpy_iterator()
        assert sorted(batches) == sorted(b["id"][b.get("__mask__", ...)].tolist() for b in local)
        if options.get("remainder") != "drop":
            visits = np.bincount(np.concatenate(batches))
            assert visits.tolist() == [options["epochs"]] * SHAPES[name][0]


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("fault", ["replaced", "longer"])
def test_a_shard_that_changes_after_load_is_an_error(folder, tmp_path, name, fault):
    shutil.copytree(folder / name, tmp_path / name)
    batches, files = load(tmp_path, name, shuffle=True), rk.open(tmp_path / name)["train"].files
    if fault == "replaced":
        shutil.copyfile(files[2], files[1])
    else:
        os.truncate(files[1], os.path.getsize(files[1]) + 1)
    with pytest.raises(tf.errors.OpError, match=r"train-00001-of-00025.*changed after"):
        list(batches)
