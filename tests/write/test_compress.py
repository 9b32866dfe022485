import json
import logging
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.demo import data
from tests.oracles import Columns, as_lists, everything, examples, folder_bytes, run_python

WHOLE = {"split": "train=1", "shuffle": False}


def grids(count=12, start=0):
    """Sparse bits, floats and ids."""
    random = np.random.default_rng(start)
    bits = random.random((count, 9, 31, 33)) < 0.002
    schema = {
        "id": rk.Field("int64"),
        "depth": rk.Field("float32", (5, 7)),
        "label": rk.Field("bits", bits.shape[1:]),
    }
    columns = {
        "id": np.arange(start, start + count),
        "depth": random.integers(0, 2, (count, 5, 7)).astype("f4"),
        "label": np.packbits(bits.reshape(count, -1), axis=1),
    }
    return Columns(schema, columns), bits


def with_stream(monkeypatch, folder, stream):
    """Return a split with sound CRCs, whose values of `label` are all this stream."""

    def deflated(rows):
        content = np.frombuffer(stream * len(rows), "u1")
        return rk.Ragged(content, np.arange(len(rows) + 1) * len(stream))

    with monkeypatch.context() as patch:
        patch.setattr("recordkit.format.encode.deflated", deflated)
        return rk.convert(grids(2)[0], folder, compress="label", **WHOLE)["train"]


@pytest.mark.slow
@settings(max_examples=30)
@given(
    dtype=st.sampled_from(["bits", "bool", "uint8", "int16", "uint32", "float16", "float32"]),
    shape=st.lists(st.integers(1, 7), min_size=1, max_size=3),
    optional=st.booleans(),
    seed=st.integers(0, 99),
)
def test_zlib_and_protobuf_read_what_was_given(new_folder, dtype, shape, optional, seed):
    random, in_bits = np.random.default_rng(seed), dtype in ("bits", "bool")
    values = random.integers(0, 2, (6, *shape)).astype("bool" if in_bits else dtype)
    has = random.random(6) < 0.6 if optional else np.ones(6, bool)
    rows = [{"x": value if there else None} for value, there in zip(values, has, strict=True)]
    schema = rk.Schema({"x": rk.Field(dtype, shape, optional=optional)})
    source = rk.sources.Records(rows, schema=schema)
    split = rk.convert(source, new_folder(), compress=["x"], **WHOLE)["train"]
    stored = [zlib.decompress(each["x"][0]) for each in examples(split.files) if each]
    assert stored == [(np.packbits(v) if in_bits else v).tobytes() for v in values[has]]
    assert [None if r["x"] is None else r["x"].tolist() for r in split] == [
        None if r["x"] is None else r["x"].tolist() for r in rows
    ]


def test_spare_bits_are_stored_as_zeros(tmp_path):
    source = Columns({"x": rk.Field("bits", (11,))}, {"x": np.full((1, 2), 255, "u1")})
    split = rk.convert(source, tmp_path, compress="x", **WHOLE)["train"]
    assert next(iter(rk.Loader(split, 1, unpack=False)))["x"].tolist() == [[255, 0xE0]]


def test_only_such_a_dataset_states_version_2(tmp_path):
    for version, compress in (1, None), (1, []), (2, ["label"]):
        rk.convert(grids()[0], tmp_path, compress=compress, overwrite=True)
        assert json.loads((tmp_path / "manifest.json").read_text())["format_version"] == version


def test_the_bytes_do_not_depend_on_the_workers(tmp_path):
    one, two = (
        folder_bytes(rk.convert(grids()[0], tmp_path / f"{n}", compress="label", workers=n).path)
        for n in (1, 3)
    )
    assert one == two


@pytest.mark.slow
def test_both_engines_and_the_snippet_give_the_bits(tmp_path, cli):
    import recordkit.tensorflow as rktf

    (source, bits), names = grids(), ["label", "depth"]
    split = rk.convert(source, tmp_path / "d", compress=names, **WHOLE)["train"]
    right = {"label": bits.tolist(), "depth": source.columns["depth"].tolist()}
    for engine in "indexed", "graph":
        (batch,) = rktf.load(split, 12, engine=engine)
        assert {name: as_lists(batch[name]) for name in names} == right
    assert "decode_compressed" in cli("info", tmp_path / "d")[1]
    script = cli("info", tmp_path / "d", "--snippet")[1] + (
        "\nimport json, sys; (batch,) = load(); assert 'recordkit' not in sys.modules"
        f"\nprint(json.dumps({{name: batch[name].numpy().tolist() for name in {names}}}))"
    )
    assert json.loads(run_python("-c", script)) == right


SIZE = -(-9 * 31 * 33 // 8)
STREAMS = {
    "short": zlib.compress(bytes(SIZE - 1)),
    "long": zlib.compress(bytes(SIZE + 1)),
    "huge": zlib.compress(bytes(20_000_000)),
    "cut": zlib.compress(bytes(SIZE))[:-6],
    "wrong_sum": zlib.compress(bytes(SIZE))[:-1] + b"\x07",
    "plain": bytes(SIZE),
    "empty": b"",
}


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_of_another_size_is_damage_and_gets_no_memory(tmp_path, monkeypatch, kind):
    split = with_stream(monkeypatch, tmp_path, STREAMS[kind])
    tracemalloc.start()
    try:
        with pytest.raises(rk.DamagedDatasetError, match=r"record 1.*'label'.*not a zlib stream"):
            split[1]
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert "not a zlib stream" in rk.verify(tmp_path)[0].reason


@pytest.mark.slow
@pytest.mark.parametrize("kind", STREAMS)
def test_the_parser_refuses_a_stream_of_another_size(tmp_path, monkeypatch, kind):
    import tensorflow as tf

    import recordkit.tensorflow as rktf

    split = with_stream(monkeypatch, tmp_path, STREAMS[kind])
    with pytest.raises(tf.errors.OpError):
        rktf.parser(split.schema)(next(iter(tf.data.TFRecordDataset(split.files).batch(2))))


def test_checking_and_reading_take_flat_memory(tmp_path):
    zeros = np.broadcast_to(np.zeros(1, "u1"), (300, 1_000_000))
    split = rk.convert({"x": zeros}, tmp_path, compress="x", shards=1, **WHOLE)["train"]
    tracemalloc.start()
    try:
        assert rk.verify(tmp_path) == []
        assert sum(len(batch["x"]) for batch in rk.Loader(split, 2)) == sum(1 for _ in split) == 300
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


def test_a_view_joins_datasets_that_compress_other_fields(tmp_path):
    made = [grids(4, 4 * n) for n in range(3)]
    splits = [
        rk.convert(source, tmp_path / f"{n}", compress=names, **WHOLE)["train"]
        for n, ((source, _), names) in enumerate(zip(made, (None, "label", "depth"), strict=True))
    ]
    for order in [0, 1, 2], [2, 0, 1]:
        view = rk.concat([splits[n] for n in order])
        copy = rk.convert(view, tmp_path / "copy", overwrite=True, **WHOLE)["train"]
        for batch in everything(view), everything(copy):
            assert np.array_equal(batch["label"], np.concatenate([made[n][1] for n in order]))
            depths = [made[n][0].columns["depth"] for n in order]
            assert np.array_equal(batch["depth"], np.concatenate(depths))
    with pytest.raises(rk.InputError, match="no one parser"):
        _ = view.files
    with pytest.raises(rk.InputError, match=r"cannot be merged.*compressed.*--compress"):
        rk.sources.TFRecord([tmp_path / "0", tmp_path / "1"])


def test_a_copy_stays_compressed_unless_told(tmp_path):
    source, bits = grids()
    rk.convert(source, tmp_path / "a", compress="label", **WHOLE)
    for compress, names in (None, ["label"]), ([], []), ("depth", ["depth"]):
        again = rk.sources.TFRecord(tmp_path / "a")
        copy = rk.convert(again, tmp_path / "b", compress=compress, overwrite=True, shuffle=False)
        assert [name for name, field in copy.schema.items() if field.compressed] == names
        assert np.array_equal(everything(copy["train"])["label"], bits)


def test_an_append_takes_the_datasets_choice(tmp_path):
    rk.convert(grids()[0], tmp_path, compress="label", **WHOLE)
    refused = {"without --compress depth": "depth", "with --compress label": [], "names": True}
    for reason, compress in refused.items():
        with pytest.raises(rk.InputError, match=reason):
            rk.convert(grids(3, 20)[0], tmp_path, compress=compress, append=True)
    for start, compress in (20, None), (30, "label"):
        source, bits = grids(3, start)
        grown = rk.convert(source, tmp_path, compress=compress, append=True, shuffle=False)
        assert np.array_equal(everything(grown["train"][-3:])["label"], bits)


@pytest.mark.parametrize("name", ["id", "lable"])
def test_another_field_is_refused_with_those_that_fit(tmp_path, name):
    with pytest.raises(rk.InputError, match=f"'{name}' is .* can take depth, label"):
        rk.convert(grids()[0], tmp_path / "d", compress=name)
    assert not (tmp_path / "d").exists()


def test_the_summary_suggests_it_and_gives_the_saving(tmp_path, cli):
    layout = data.write_shapes(tmp_path / "a.bin", 20, 40, 0)
    command = "convert", "binary", tmp_path / "a.bin", "--layout", layout, "-o"
    assert "--compress label would" in cli(*command, tmp_path / "plain", "--dry-run")[1]
    assert "--compress label would" in cli(*command, tmp_path / "plain")[1]
    said = cli(*command, tmp_path / "small", "--compress", "label")[1]
    sizes = [
        sum(f.stat().st_size for f in tmp_path.glob(f"{n}/*.tfrecord")) for n in ("plain", "small")
    ]
    assert f"{sizes[0] / sizes[1]:.1f} times smaller" in said
    assert "packed, compressed" in said


def test_noise_gets_no_suggestion_and_no_praise(tmp_path, caplog):
    caplog.set_level(logging.INFO, "recordkit")
    noise = {"x": np.random.default_rng(0).integers(0, 256, (9, 5000), "u1")}
    rk.convert(noise, tmp_path / "a")
    assert "--compress" not in caplog.text
    rk.convert(noise, tmp_path / "b", compress="x")
    assert "saves next to nothing" in caplog.text
