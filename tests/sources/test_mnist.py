import gzip
import struct
from collections import Counter

import numpy as np
import pytest

import recordkit as rk
from tests.oracles import everything, examples

IMAGES = np.arange(20 * 6).reshape(20, 2, 3)
LABELS = np.arange(20) % 2


def idx(array, code=8, dtype="u1"):
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(dtype).tobytes()


def write(folder, pattern="{split}-{part}-idx{rank}-ubyte", test="t10k", pack=bytes, images=None):
    for split in ("train", test):
        for part, rank, content in ("images", 3, images or idx(IMAGES)), ("labels", 1, idx(LABELS)):
            path = folder / pattern.format(split=split, part=part, rank=rank)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(pack(content))
    return folder


@pytest.mark.parametrize(
    ("pattern", "test", "pack"),
    [
        ("{split}-{part}-idx{rank}-ubyte.gz", "t10k", gzip.compress),
        ("{split}-{part}-idx{rank}-ubyte.gz", "t10k", bytes),
        ("{split}-{part}.idx{rank}-ubyte", "t10k", bytes),
        ("raw/{split}-{part}-idx{rank}-ubyte", "t10k", bytes),
        ("{split}-{part}-idx{rank}-ubyte/{split}-{part}-idx{rank}-ubyte", "t10k", bytes),
        ("emnist-letters-{split}-{part}-idx{rank}-ubyte.gz", "test", gzip.compress),
    ],
)
def test_finds_the_files_under_the_names_that_people_have(tmp_path, pattern, test, pack):
    dataset = rk.convert(rk.sources.Mnist(write(tmp_path, pattern, test, pack)), tmp_path / "out")
    assert {name: len(split) for name, split in dataset.items()} == {
        "train": 18,
        "eval": 2,
        "test": 20,
    }
    batch = everything(dataset["test"])
    rows = batch["image"][:, 0, 0] // 6
    assert np.array_equal(batch["image"], IMAGES[rows])
    assert np.array_equal(batch["label"], LABELS[rows])


@pytest.mark.parametrize(
    ("code", "dtype"), [(9, "i1"), (0x0B, ">i2"), (0x0C, ">i4"), (0x0D, ">f4"), (0x0E, ">f8")]
)
def test_honours_every_type_code(tmp_path, code, dtype):
    source = rk.sources.Mnist(write(tmp_path, images=idx(IMAGES - 60, code, dtype)))
    found = everything(rk.convert(source, tmp_path / "out", shuffle=False)["test"])["image"]
    assert found.dtype.name == np.dtype(dtype).name
    assert np.array_equal(found, IMAGES - 60)


def test_reads_the_npz_of_keras(tmp_path):
    np.savez(tmp_path / "mnist.npz", x_train=IMAGES, y_train=LABELS, x_test=-IMAGES, y_test=LABELS)
    source = rk.sources.Mnist(tmp_path / "mnist.npz")
    dataset = rk.convert(source, tmp_path / "out", split="train=1", shuffle=False)
    assert list(dataset) == ["train", "test"]
    assert np.array_equal(everything(dataset["test"])["image"], -IMAGES)


def test_several_collections_need_a_choice(tmp_path):
    for name in ("digits", "letters"):
        write(tmp_path, f"emnist-{name}-{{split}}-{{part}}-idx{{rank}}-ubyte", "test")
    with pytest.raises(rk.InputError, match="several collections"):
        rk.sources.Mnist(tmp_path)
    assert len(rk.sources.Mnist(tmp_path / "emnist-letters")) == 40


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx(IMAGES)[:-1], "only 119"),
        (idx(IMAGES) + b"\0", "has more"),
        (idx(IMAGES)[:9], "inside its header"),
        (gzip.compress(idx(IMAGES))[:-9], "gzip is damaged"),
        (b"<html>", "not an IDX file"),
        (idx(IMAGES[:19]), "19 images, and .* 20 labels"),
        (idx(LABELS), "swapped"),
        (struct.pack(">HBB3I", 0, 8, 3, 3_000_000, 28, 28), "2,352,000,000 bytes"),
    ],
)
def test_checks_headers_sizes_and_counts(tmp_path, content, cause):
    with pytest.raises(rk.InputError, match=f"-images.*{cause}"):
        rk.sources.Mnist(write(tmp_path, images=content))


@pytest.mark.slow
def test_real_mnist_comes_back_whole_through_protobuf_and_stock_tensorflow(real_data, tmp_path):
    import tensorflow as tf

    def originals(prefix):
        images, labels = (
            gzip.decompress((real_data / "mnist" / f"{prefix}-{name}-ubyte.gz").read_bytes())
            for name in ("images-idx3", "labels-idx1")
        )
        return Counter(
            (images[16 + 784 * i : 800 + 784 * i], label) for i, label in enumerate(labels[8:])
        )

    dataset = rk.convert(rk.sources.Mnist(real_data / "mnist"), tmp_path)
    assert [len(split) for split in dataset.values()] == [54_000, 6_000, 10_000]
    spec = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    for prefix, names in ("train", ["train", "eval"]), ("t10k", ["test"]):
        files = [file for name in names for file in dataset[name].files]
        stock = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(files).batch(10**5))), spec)
        expected = originals(prefix)
        assert Counter(zip(stock["image"].numpy(), stock["label"].numpy(), strict=True)) == expected
        assert Counter((e["image"][0], e["label"][0]) for e in examples(files)) == expected


def test_the_first_of_qmnists_eight_numbers_is_the_class(tmp_path):
    labels = np.arange(160).reshape(20, 8).astype(">i4") % 7
    files = {"images-idx3-ubyte": (8, np.zeros((20, 2, 2), "u1")), "labels-idx2-int": (12, labels)}
    for name, (code, array) in files.items():
        header = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / f"qmnist-train-{name}").write_bytes(header + array.tobytes())
    source = rk.sources.Mnist(tmp_path)
    assert source.take(np.arange(20))["label"].tolist() == labels[:, 0].tolist()
    assert len(source.schema["label"].classes) == 7
