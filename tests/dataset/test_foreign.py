import gzip
import json
import os
import pickle
import random
import zlib
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
import recordkit.tensorflow as rktf
from recordkit.dataset.dataset import contents_of
from recordkit.dataset.foreign.index import IndexTask
from tests.oracles import (
    as_lists,
    every_kind,
    everything,
    examples,
    flip,
    folder_bytes,
    framed,
    ids,
    payloads,
)

VALUES = {
    "int64_list": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 200),
    "float_list": st.floats(width=32, allow_nan=False, allow_subnormal=False),
    "bytes_list": st.binary(max_size=200) | st.text("aé", max_size=3).map(str.encode),
}


def example(**features):
    """Serialize features given as (kind, values), or as None for one with no kind."""
    made = {
        n: tf.train.Feature(**{f[0]: {"value": f[1]}} if f else {}) for n, f in features.items()
    }
    return tf.train.Example(features={"feature": made}).SerializeToString()


def write(path, records, pack=bytes):
    path.write_bytes(pack(b"".join(map(framed, records))))
    return path


def numbers(count, start=0):
    return [example(id=("int64_list", [n])) for n in range(start, start + count)]


def assert_equals_protobuf(split, expected):
    def comparable(features):
        """Leave out what has no values, and use text so that NaN equals NaN."""
        lists = {
            n: as_lists(np.array(v, object).reshape(-1))
            for n, v in features.items()
            if v is not None
        }
        return {
            name: [str(float(v) if isinstance(v, np.floating) else v) for v in values]
            for name, values in lists.items()
            if values
        }

    assert list(map(comparable, split)) == list(map(comparable, expected))


@st.composite
def generated_records(draw):
    features = {}
    for name in draw(st.sets(st.text("ab/é", max_size=3), min_size=1, max_size=4)):
        kind, least = draw(st.sampled_from([*VALUES])), draw(st.integers(0, 3))
        lists = st.lists(VALUES[kind], min_size=least, max_size=least + draw(st.integers(0, 1)))
        features[name] = st.tuples(st.just(kind), lists) | (
            st.none() if draw(st.booleans()) else st.nothing()
        )
    always = {name: values for name, values in features.items() if draw(st.booleans())}
    optional = {name: values for name, values in features.items() if name not in always}
    rows = st.fixed_dictionaries({"id": st.just(("int64_list", [7])), **always}, optional=optional)
    return draw(st.lists(rows, min_size=1, max_size=5)) * draw(st.sampled_from([1, 30]))


@pytest.mark.slow
@settings(max_examples=150)
@given(generated_records())
def test_the_decoder_and_the_inferred_schema_agree_with_protobuf(new_folder, rows):
    path = write(new_folder() / "a", [example(**row) for row in rows])
    split = rk.open(path)["train"]
    assert_equals_protobuf(split, examples([path]))
    for name, field in split.schema.items():
        counts = {len(row[name][1]) for row in rows if row.get(name)}
        varies = len(counts) != 1 or counts == {0}
        assert (field.shape == (None,)) == varies
        assert field.optional == any(name not in row or not (varies or row[name]) for row in rows)


def test_unusual_but_valid_encodings(tmp_path):
    one_by_one = b"\x0a\x0d\x0a\x0b\x0a\x01x\x12\x06\x1a\x04\x08\x05\x08\x06"
    merged = example(x=("int64_list", [1, 1])) + example(x=("int64_list", [2, 3]))
    path = write(tmp_path / "a", [one_by_one, merged] * 20)
    assert everything(rk.open(path)["train"])["x"].tolist() == [[5, 6], [2, 3]] * 20


@pytest.mark.slow
def test_mutated_records_are_read_as_protobuf_reads_them_or_not_at_all(tmp_path):
    seed = example(
        a=("int64_list", [1, 300, -1]), bb=("float_list", [0.5, 2]), c=("bytes_list", [b"xy", b"z"])
    )
    seed = tf.train.Example.FromString(seed).SerializeToString(deterministic=True)
    chance, outcomes = random.Random(0), Counter()
    for trial in range(1200):
        mutant = bytearray(seed)
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(mutant))
            mutant[at : at + chance.choice([0, 1, 1, 1, 1])] = chance.randbytes(
                chance.choice([0, 1, 1, 1])
            )
        path = write(tmp_path / f"{trial}", [bytes(mutant)] * (30 if trial % 2 else 1))
        split = rk.open(path)["train"]
        try:
            expected = examples([path])
        except DecodeError:
            expected = None
        opaque = list(split.schema) == ["record"]
        outcomes[opaque] += 1
        if opaque:
            assert split[0]["record"] == mutant
        else:
            assert_equals_protobuf(split, expected)
    assert min(outcomes.values()) > 100


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_compression_is_told_by_content_and_every_reader_works(tmp_path, pack):
    for number in range(2):
        write(tmp_path / f"part{number}.data", numbers(100, 100 * number), pack)
    (tmp_path / "README").write_text("not records")
    before = folder_bytes(tmp_path)
    split = pickle.loads(pickle.dumps(rk.open(tmp_path)["train"]))
    assert split[[150, 3]]["id"].tolist() == [150, 3]
    for batches in (
        rk.Loader(split, 7, shuffle=True),
        *(rktf.load(split, 7, engine=e) for e in ("auto", "graph")),
    ):
        assert sorted(ids(batches)) == list(range(200))
    assert folder_bytes(tmp_path) == before


def test_a_plain_file_that_starts_like_gzip(tmp_path):
    path = write(tmp_path / "a", [bytes(559_903)])
    assert path.read_bytes()[:4] == b"\x1f\x8b\x08\x00"
    assert len(rk.open(path)["train"]) == 1


def test_the_index_is_built_once_and_again_when_a_file_changes(tmp_path, monkeypatch):
    path = write(tmp_path / "a.tfrecord", numbers(200))
    old, times = rk.open(path)["train"], (path.stat().st_atime_ns, path.stat().st_mtime_ns)
    with monkeypatch.context() as patch:
        patch.setattr(IndexTask, "_scan", None)
        assert len(rk.open(path)["train"]) == 200
    write(path, numbers(200)[::-1])
    with pytest.raises(rk.DamagedDatasetError, match="changed after it was opened"):
        old[0]
    os.utime(path, ns=times)
    assert rk.open(path)["train"][0]["id"] == 199


def test_names_give_splits_and_damage_is_named(tmp_path, cli):
    write(tmp_path / "train-0.tfrecord", numbers(9))
    bad = write(tmp_path / "val-0.tfrecord", numbers(3))
    assert json.loads(cli("info", tmp_path / "*.tfrecord", "--json")[1])["splits"].keys() == {
        "train",
        "val",
    }
    flip(bad, 0)
    assert [(fault.file, fault.record) for fault in rk.verify(tmp_path)] == [(bad.name, 0)]
    with pytest.raises(rk.DamagedDatasetError, match=r"val-0\.tfrecord: record 0 "):
        rk.open(tmp_path)
    bad.write_text("name,value\nthis,is a CSV\n")
    assert "is not a TFRecord file" in cli("head", bad)[2]


def test_a_key_of_two_types_makes_the_records_opaque(tmp_path, cli):
    path = write(tmp_path / "a", [*numbers(1), example(id=("float_list", [1.5]))])
    assert "'id' has different types" in cli("info", path)[1]


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("general", [False, True])
def test_datasets_are_merged_and_resharded_byte_for_byte(new_folder, general, compression):
    sources = [every_kind(40, n) if general else {"id": np.arange(40) + 40 * n} for n in range(2)]
    parts = [rk.convert(source, new_folder(), compression=compression) for source in sources]
    merged = rk.convert(rk.sources.TFRecord([part.path for part in parts]), new_folder(), shards=3)
    assert contents_of(merged).manifest.layout == contents_of(parts[0]).manifest.layout
    for name in "train", "eval":
        assert sorted(payloads(merged[name].files)) == sorted(
            payloads(parts[0][name].files + parts[1][name].files)
        )
    assert rk.verify(merged.path) == []
    assert (
        len(rk.convert(rk.sources.TFRecord(merged.path), new_folder(), split="one=1")["one"]) == 80
    )
    other = rk.convert({"id": np.zeros(5)}, new_folder())
    with pytest.raises(rk.InputError, match="cannot be merged"):
        rk.sources.TFRecord([merged.path, other.path])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "counts", "opaque"),
    [
        ("raccoon", [40], None),
        ("tfds", [25, 25], None),
        ("tfx/taxi", [424], None),
        ("tfx/sequence", [4500], "SequenceExamples"),
        ("torchdata/example.tfrecord", [4], None),
        ("torchdata/sequence_example.tfrecord", [4], "SequenceExamples"),
        ("nucleus", [4], "not tf.train.Examples"),
        ("ranking", [10], "not tf.train.Examples"),
        ("two-gzip-members.tfrecord.gz", [11], "not tf.train.Examples"),
    ],
)
def test_real_files(real_data, cli, tmp_path, name, counts, opaque):
    path = real_data / "tfrecords" / name
    dataset = rk.open(path)
    assert list(map(len, dataset.values())) == counts
    assert cli("verify", path)[1].startswith(f"No faults in {sum(counts):,} records")
    assert cli("head", path)[0] == 0
    for split in dataset.values():
        if opaque:
            assert opaque in cli("info", path)[1]
            assert everything(split)["record"].tolist() == payloads(split.files)
        else:
            assert_equals_protobuf(split, examples(split.files))
        (ours,) = rk.Loader(split, len(split))
        for engine in ["auto"] if "two-gzip" in name else ["auto", "graph"]:
            (batch,) = rktf.load(split, len(split), engine=engine)
            assert str({n: as_lists(batch[n]) for n in ours}) == str(
                {n: as_lists(c) for n, c in ours.items()}
            )
    copy = rk.convert(rk.sources.TFRecord(path), tmp_path, shards=2)
    before, after = (
        payloads(f for split in d.values() for f in split.files) for d in (dataset, copy)
    )
    assert sorted(before) == sorted(after)
    assert rk.verify(tmp_path) == []


def test_a_tfds_shard_cut_between_records_is_noticed(tmp_path):
    info = {"name": "x", "splits": [{"name": "train", "shardLengths": ["5"]}]}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    write(tmp_path / "x-train.tfrecord-00000-of-00001", numbers(4))
    assert "says 5" in str(*rk.verify(tmp_path))
    with pytest.raises(rk.DamagedDatasetError, match="4 records"):
        rk.open(tmp_path)
