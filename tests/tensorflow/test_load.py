import os

import keras
import numpy as np
import pytest
import tensorflow as tf

import recordkit as rk
import recordkit.tensorflow as rktf
from recordkit.schema import NUMBERS
from tests.oracles import VIEWS, as_lists, every_kind, flip, ids, labelled, run_python

engines = pytest.mark.parametrize("engine", ["indexed", "graph"])


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    """Random bytes as every dtype, with NaN payloads, denormals and extremes among them."""
    random, arrays = np.random.default_rng(0), {}
    for dtype in NUMBERS:
        values = np.frombuffer(random.bytes(300 * 7 * np.dtype(dtype).itemsize), dtype)
        arrays |= {dtype: values[:300], f"{dtype}/array": values[300:].reshape(300, 2, 3)}
    arrays |= {"bool": random.random(300) < 0.5, "bools": random.random((300, 11)) < 0.5}
    folder = tmp_path_factory.mktemp("a[1] é")
    return arrays, rk.convert(arrays, folder, split="train=1", shuffle=False, shards=3)["train"]


@pytest.mark.parametrize("engine", ["indexed", "graph", "stock"])
def test_every_dtype_comes_back_bit_for_bit_with_a_static_shape(numbers, engine):
    arrays, split = numbers
    if engine == "stock":
        dataset = tf.data.TFRecordDataset(split.files).batch(64).map(rktf.parser(split.schema))
    else:
        dataset = rktf.load(split, 64, engine=engine)
        assert len(dataset) == 5
    batches = list(dataset.as_numpy_iterator())
    for name, values in arrays.items():
        assert dataset.element_spec[name] == tf.TensorSpec([None, *values.shape[1:]], values.dtype)
        assert b"".join(batch[name].tobytes() for batch in batches) == values.tobytes()


@pytest.mark.slow
@engines
@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_every_kind_of_field_equals_the_loaders(tmp_path, engine, remainder):
    split = rk.convert(every_kind(45), tmp_path, split="train=1", shards=2)["train"]
    dataset = rktf.load(split, 8, engine=engine, remainder=remainder)
    assert dataset.element_spec["boxes"].shape[1:] == [None, 4]
    for ours, theirs in zip(dataset, rk.Loader(split, 8, remainder=remainder), strict=True):
        assert {n: as_lists(c) for n, c in ours.items()} == {
            n: as_lists(c) for n, c in theirs.items()
        }


@pytest.mark.slow
@engines
@pytest.mark.parametrize("shape", [(1,), (3, 7), (8, 8), (33, 33, 33), (40, 40, 40)])
def test_bits_equal_numpys(tmp_path, engine, shape):
    grids = np.random.default_rng(0).integers(0, 2, (5, *shape), "u1")
    source = rk.sources.Arrays({"y": grids}, bits="y")
    split = rk.convert(source, tmp_path, split="train=1", shuffle=False)["train"]
    dataset = rktf.load(split, 3, engine=engine, x="y")
    assert dataset.element_spec == tf.TensorSpec([None, *shape], tf.float32)
    assert np.array_equal(np.concatenate(list(dataset)), grids)
    (packed,) = rktf.load(split, 5, engine=engine, x="y", unpack=False)
    assert np.array_equal(packed, np.packbits(grids.reshape(5, -1), axis=1))


@engines
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_each_epoch_has_every_record_in_a_new_order(numbered, engine, compression):
    dataset = rktf.load(
        numbered(100, shards=3, compression=compression), 16, shuffle=True, engine=engine
    )
    first, second = ids(dataset), ids(dataset)
    assert sorted(first) == sorted(second) == list(range(100))
    assert first != second


def test_the_indexed_engine_follows_the_loader_and_its_state(numbered):
    split = numbered(100, shards=3)
    loader = rk.Loader(split, 16, shuffle=True, seed=3)
    epochs = [ids(loader) for _ in range(3)]
    dataset = rktf.load(split, 16, shuffle=True, seed=3, state=loader.state_dict(batches=9))
    assert [ids(dataset), ids(dataset)] == [epochs[1][32:], epochs[2]]
    with pytest.raises(rk.InputError, match="engine='indexed'"):
        rktf.load(split, 16, shuffle=True, seed=3, state=loader.state_dict(), engine="graph")


@pytest.mark.slow
def test_the_automatic_engine_reads_any_view_of_gzip_shards(tmp_path):
    a, b = (labelled(tmp_path / str(n), n, 60, compression="gzip") for n in (0, 1000))
    for view in a[::2], a[5:9:7], rk.concat([a]), VIEWS["nested"](a, b), VIEWS["select"](a, b):
        assert ids(rktf.load(view, 8, fields=["id"])) == view["id"].tolist()
        with pytest.raises(rk.InputError, match="engine='indexed'"):
            rktf.load(view, 8, engine="graph")


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_automatic_engine_resumes_on_gzip_shards(numbered, caplog, shuffle):
    loader = rk.Loader(split := numbered(40, compression="gzip"), 8, shuffle=shuffle)
    resumed = rktf.load(split, 8, shuffle=shuffle, state=loader.state_dict(batches=2))
    assert ids(resumed) == ids(loader)[16:]
    assert ("engine='indexed' to both runs" in caplog.text) == shuffle


@engines
def test_damage_is_always_an_error(numbered, engine):
    split = numbered(40, shards=2)
    dataset, size = rktf.load(split, 8, engine=engine), os.path.getsize(split.files[1])
    flip(split.files[1], size // 2 + 20)
    with pytest.raises(
        tf.errors.OpError, match="record 10" if engine == "indexed" else "corrupted"
    ):
        list(dataset)
    os.truncate(split.files[1], size // 2)
    with pytest.raises(tf.errors.OpError):
        list(dataset)
    with pytest.raises((rk.DamagedDatasetError, tf.errors.OpError), match="train-00001-of-00002"):
        list(rktf.load(split, 8, engine=engine))


@pytest.mark.parametrize(("stored", "read"), [("int64", "uint8"), ("uint8[8]", "uint8[4]")])
def test_the_parser_refuses_what_does_not_fit(tmp_path, stored, read):
    values = np.array([1, 300]) if stored == "int64" else np.zeros((2, 8), "u1")
    files = rk.convert({"x": values}, tmp_path, split="train=1")["train"].files
    with pytest.raises(tf.errors.InvalidArgumentError):
        list(tf.data.TFRecordDataset(files).batch(2).map(rktf.parser(rk.Schema.parse(f"x:{read}"))))


@pytest.mark.slow
@engines
def test_fit_needs_no_step_count(numbered, engine):
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    dataset = rktf.load(numbered(50), 8, shuffle=True, x="pixels", y="id", engine=engine)
    model.fit(dataset, epochs=3, verbose=0, shuffle=False)
    assert int(model.optimizer.iterations) == 21


@pytest.mark.slow
def test_unpack_bits_survives_a_reload_in_a_new_process(tmp_path):
    model = keras.Sequential([keras.Input((2,), dtype="uint8"), rktf.UnpackBits((2, 5))])
    model.save(tmp_path / "model.keras")
    script = """
import keras, numpy as np, recordkit.tensorflow
print(keras.models.load_model("model.keras")(np.array([[0b10110001, 0b01000000]], "u1")).numpy().tolist())
"""
    assert run_python("-c", script, cwd=tmp_path).strip() == str(
        [[[1.0, 0.0, 1.0, 1.0, 0.0], [0.0, 0.0, 1.0, 0.0, 1.0]]]
    )


@pytest.mark.slow
@engines
def test_as_float_casts_fixed_and_ragged_fields(tmp_path, engine):
    records = [{"a": np.arange(3, dtype="u1") + n, "b": list(range(n % 4 + 1))} for n in range(40)]
    split = rk.convert(rk.sources.Records(records), tmp_path, split="train=1", shuffle=False)[
        "train"
    ]
    for name in "ab":
        batches = list(rktf.load(split, 16, x=name, as_float=name, engine=engine))
        assert {batch.dtype for batch in batches} == {tf.float32}
        assert [row.numpy().tolist() for b in batches for row in b] == [[*r[name]] for r in records]
    with pytest.raises(rk.InputError, match="as_float names 'b'"):
        rktf.load(split, 16, x="a", as_float="b", engine=engine)


@engines
@pytest.mark.parametrize("remainder", ["keep", "drop"])
def test_batches_cut_from_blocks_end_with_their_epoch(numbered, engine, remainder):
    dataset = rktf.load(
        numbered(40_003), 1000, shuffle=True, epochs=2, remainder=remainder, engine=engine
    )
    batches = [batch["id"].numpy() for batch in dataset]
    assert [*map(len, batches)] == ([1000] * 40 + [3] * (remainder == "keep")) * 2
    assert dataset.element_spec["id"].shape == [None if remainder == "keep" else 1000]
    first = np.concatenate(batches[: len(batches) // 2])
    assert len(set(first)) == len(first)
    assert np.ptp(batches[0]) > 10_000


@pytest.mark.parametrize(("width", "left"), [(6, 512), (6, 599), (3000, 599)])
def test_the_graph_engine_notices_a_shard_cut_between_records(tmp_path, width, left):
    split = rk.convert({"x": np.zeros((600, width), "u1")}, tmp_path, split="train=1", shards=1)[
        "train"
    ]
    dataset = rktf.load(split, 700, shuffle=True, engine="graph")
    os.truncate(split.files[0], os.path.getsize(split.files[0]) // 600 * left)
    with pytest.raises(tf.errors.OpError, match=f"{split.files[0]}: the shard ends early"):
        list(dataset)
