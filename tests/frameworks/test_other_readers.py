"""Readers that know nothing of recordkit."""

import json

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
from recordkit.schema import NUMBERS
from tests.oracles import Columns, as_lists, every_kind, everything, run_python

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def tfds():
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


def numbers(leave_out=()):
    arrays = {"flag": np.arange(20) % 3 == 0}
    for dtype in NUMBERS:
        values = (np.random.default_rng(0).random((20, 2, 3)) * 120).astype(dtype)
        arrays |= {dtype: values[:, 0, 0], f"{dtype} array": values}
    return {name: array for name, array in arrays.items() if name not in leave_out}


def pictures(folder):
    for number, (mode, ending) in enumerate([("RGB", "png"), ("L", "png"), ("RGB", "bmp")] * 2):
        pixels = np.random.default_rng(number).integers(0, 256, (5 + number, 7, 3), "u1")
        (folder / f"class {number % 2}").mkdir(exist_ok=True)
        Image.fromarray(pixels).convert(mode).save(folder / f"class {number % 2}/{number}.{ending}")
    return rk.sources.Images(folder)


def required_kinds():
    source = every_kind(20)
    return Columns({n: f for n, f in source.schema.items() if not f.optional}, source.columns)


@pytest.mark.parametrize("kind", ["numbers", "lists", "pictures"])
def test_tfds_reads_the_same_values(tfds, new_folder, kind):
    raw = [f"{t}{a}" for t in ("uint64", "complex64", "complex128") for a in ("", " array")]
    source = {"numbers": numbers(["uint32 array", *raw]), "lists": required_kinds()}.get(kind)
    dataset = rk.convert(source or pictures(new_folder()), new_folder(), shards=2, split="train=1")
    builder = tfds.builder_from_directory(dataset.path)
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    theirs = builder.as_dataset(split="train", read_config=in_order).as_numpy_iterator()
    for found, ours in zip(theirs, rk.Loader(dataset["train"], 1, unpack=False), strict=True):
        assert {n: as_lists(np.array(v, object)) for n, v in found.items()} == {
            n: as_lists(column)[0] for n, column in ours.items()
        }
    assert kind != "pictures" or builder.info.features["label"].names == ["class 0", "class 1"]


def test_tfds_reads_all_that_was_appended(tfds, tmp_path):
    rk.convert({"id": np.arange(100)}, tmp_path, shards=3)
    dataset = rk.convert({"id": np.arange(100, 150)}, tmp_path, shards=2, append=True)
    for name, split in dataset.items():
        theirs = tfds.builder_from_directory(tmp_path).as_dataset(split=name)
        assert sorted(int(record["id"]) for record in theirs) == sorted(split["id"])


def test_tfds_takes_a_slice_of_a_split(tfds, tmp_path):
    dataset = rk.convert({"id": np.arange(1000)}, tmp_path, shards=3)
    tenth = tfds.builder_from_directory(tmp_path).as_dataset(split="train[:10%]")
    assert [int(record["id"]) for record in tenth] == everything(dataset["train"][:90])[
        "id"
    ].tolist()


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ({"x": np.arange(9)}, {"compression": "gzip"}, "gzip"),
        ({"x": np.zeros((9, 2), "u4")}, {}, "raw uint32"),
        (every_kind(9), {}, "is optional"),
    ],
)
def test_info_says_why_tfds_cannot_read_it(cli, tmp_path, source, options, cause):
    rk.convert(source, tmp_path, **options)
    assert not (tmp_path / "features.json").exists()
    assert cause in cli("info", tmp_path)[1].partition("TFDS")[2]


@pytest.mark.parametrize("kind", ["numbers", "lists", "pictures"])
def test_the_snippet_gives_the_loaders_batches(cli, new_folder, kind):
    hostile = {"\"'''\n{x}\\": np.arange(20)}
    source = {"numbers": numbers() | hostile, "lists": every_kind(20)}.get(kind) or pictures(
        new_folder()
    )
    dataset = rk.convert(
        source, new_folder(), shards=2, compression="gzip" if kind == "lists" else None
    )
    code, file = cli("info", dataset.path, "--snippet")[1], new_folder() / "snippet.py"
    assert "import recordkit" not in code
    file.write_text(code)
    exec(compile(code, str(file), "exec"), names := {})
    size = 1 if kind == "pictures" else 7
    for found, ours in zip(
        names["load"]("train", size), rk.Loader(dataset["train"], size), strict=True
    ):
        ours.pop("__has_marks__", None)
        assert {n: as_lists(c) for n, c in found.items()} == {
            n: as_lists(c) for n, c in ours.items()
        }


@pytest.mark.slow
@pytest.mark.parametrize("general", [False, True])
def test_the_tfrecord_package_reads_the_shards_and_would_write_the_same_index(tmp_path, general):
    # Its protobuf definitions clash with TensorFlow's, so it needs a process of its own.
    script = """
import sys
from tfrecord.reader import tfrecord_loader
from tfrecord.tools.tfrecord2idx import create_index
file, index, theirs = sys.argv[1:]
create_index(file, theirs)
print([int(record["id"][0]) for record in tfrecord_loader(file, index, {"id": "int"}, (0, 1))])
"""
    source = (
        every_kind(30) if general else {"id": np.arange(30), "name": ["x" * n for n in range(30)]}
    )
    split = rk.convert(source, tmp_path / "out", text_index=True, split="train=1")["train"]
    index = tmp_path / "out/train-00000-of-00001.idx"
    printed = run_python("-c", script, *split.files, index, tmp_path / "theirs")
    assert json.loads(printed) == everything(split)["id"].tolist()
    assert index.read_text() == (tmp_path / "theirs").read_text()
    index.write_text("")
    assert [fault.file for fault in rk.verify(tmp_path / "out")] == [index.name]


@pytest.mark.slow
def test_a_split_is_a_grain_data_source(numbered):
    script = """
import sys, grain, recordkit as rk
split = rk.open(sys.argv[1])["train"]
batches = grain.MapDataset.source(split).shuffle(seed=0).batch(8)
sampler = grain.samplers.IndexSampler(len(split), grain.sharding.NoSharding(), num_epochs=1)
sources = split, rk.open(sys.argv[1])["train"]
first, second = (iter(grain.DataLoader(data_source=source, sampler=sampler)) for source in sources)
next(first)
second.set_state(first.get_state())
print([sorted(int(i) for batch in batches for i in batch["id"]), int(next(second)["id"])])
"""
    printed = run_python("-c", script, numbered(30).files[0].rpartition("/")[0])
    assert json.loads(printed) == [list(range(30)), 1]
