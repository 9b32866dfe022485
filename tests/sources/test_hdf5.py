import pickle
import sys
from importlib.util import find_spec

import h5py
import numpy as np
import pytest

import recordkit as rk
from recordkit.sources.hdf5 import datasets
from tests.oracles import as_lists, everything, run_python

WHOLE = {"split": "train=1", "shuffle": False}


def test_the_real_file_equals_what_h5py_reads(real_data, tmp_path, cli):
    (file,) = (real_data / "hdf5").iterdir()
    errors = cli("convert", "hdf5", file, "-o", tmp_path)[2]
    assert "list_classes has 2" in errors and "--fields" in errors
    found = everything(
        rk.convert(rk.sources.Hdf5(file, drop="list_classes"), tmp_path, **WHOLE)["train"]
    )
    with h5py.File(file) as opened:
        assert all(
            np.array_equal(found[name], opened[name]) for name in ("train_set_x", "train_set_y")
        )


@pytest.mark.parametrize("slab", [1, 10**6])
@pytest.mark.parametrize(
    "storage", [{}, {"chunks": (4, 2), "compression": "gzip"}, {"chunks": (9, 1)}]
)
def test_every_kind_of_dataset_and_each_chunk_is_read_once(tmp_path, monkeypatch, storage, slab):
    numbers = np.arange(27).reshape(9, 3).astype(">f4")
    with h5py.File(file := tmp_path / "a.h5", "w", userblock_size=512) as opened:
        opened.create_dataset("in/x", data=numbers, **storage)
        opened["flag"], opened["text"] = numbers[:, 0] > 5, ["é" * n for n in range(9)]
        opened["raw"] = np.array([b"\xff"] * 9)
        opened["row"] = np.array([(n, [n, 1]) for n in range(9)], [("a", "u1"), ("b", "f8", 2)])
        lists = opened.create_dataset("ids", 9, h5py.vlen_dtype("i2"))
        for n in range(9):
            lists[n] = range(n)
    read, seen = datasets._read, np.zeros((9, 3))

    def counting(part, dataset, place):
        if part.name == "/in/x":
            seen[place] += 1
        return read(part, dataset, place)

    monkeypatch.setattr(datasets, "_read", counting)
    monkeypatch.setattr(datasets, "_SLAB_BYTES", slab)
    source = rk.sources.Hdf5(file)
    found = everything(
        rk.convert(pickle.loads(pickle.dumps(source)), tmp_path / "out", **WHOLE)["train"]
    )
    assert {name: as_lists(column) for name, column in found.items()} == {
        "in.x": numbers.tolist(),
        "flag": (numbers[:, 0] > 5).tolist(),
        "text": [("é" * n).encode() for n in range(9)],
        "raw": [b"\xff"] * 9,
        "row.a": list(range(9)),
        "row.b": [[n, 1] for n in range(9)],
        "ids": [list(range(n)) for n in range(9)],
    }
    assert (seen == bool(storage)).all()


def write(path, **arrays):
    with h5py.File(path, "w") as opened:
        opened.update(arrays)


def test_splits_are_found_in_groups_and_in_files(tmp_path):
    write(tmp_path / "all.h5", **{"train/x": [1, 2], "train/y": [0, 1], "test/x": [3]})
    write(tmp_path / "a_train.h5", train_set_x=[1, 2], train_set_y=[0, 1], classes=[7] * 3)
    write(tmp_path / "a_test.h5", test_set_x=[3], classes=[7] * 3)
    sources = (
        rk.sources.Hdf5(tmp_path / "all.h5"),
        rk.sources.Hdf5(tmp_path / "a_*", drop="classes"),
    )
    for number, source in enumerate(sources):
        dataset = rk.convert(source, tmp_path / str(number), shuffle=False)
        assert [[*r.values()] for split in dataset.values() for r in split] == [
            [1, 0],
            [2, 1],
            [3, None],
        ]


def test_bad_files_and_datasets_are_named(tmp_path, cli):
    write(tmp_path / "a.h5", x=[1, 2], y=[1, 2])
    write(tmp_path / "b.h5", x=[3], y=[0.5], rate=5)
    with h5py.File(tmp_path / "b.h5", "a") as opened:
        opened.create_dataset("huge", (10**6, 10**6), "u1", chunks=True)
        opened.create_dataset("far", 1, "u1", external=tmp_path / "a.h5")
    (tmp_path / "c.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:-1])
    words = "convert", "hdf5", tmp_path / "b.h5", "-o", tmp_path / "o", "--fields"
    for name, said in {"rate": "no rows", "huge": "1.0 TB", "far": "other files"}.items():
        assert said in cli(*words, name)[2]
    words = "convert", "hdf5", tmp_path, *words[3:]
    assert "b.h5: 'y' is float64, and in" in cli(*words, "y")[2]
    assert "c.h5: it is not a whole HDF5 file" in cli(*words, "x")[2]
    assert cli(*words, "x", "--on-error", "skip")[0] == 0
    assert sum(map(len, rk.open(tmp_path / "o").values())) == 3


def test_without_h5py_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    write(tmp_path / "a.h5", x=[1])
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(rk.RecordkitError, match="pip install h5py"):
        rk.sources.Hdf5(tmp_path / "a.h5")


@pytest.mark.parametrize("chunks", [None, (3,)])
@pytest.mark.parametrize(
    "how", [{"mode": "r"}, {"mode": "r", "locking": True}, {}, {"locking": False}], ids=str
)
def test_a_file_that_is_open_in_this_process_converts_as_it_now_is(tmp_path, how, chunks):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.arange(10), chunks=chunks)
    with h5py.File(path, **{"mode": "r+"} | how) as file:
        x = file["x"]
        if file.mode == "r+":
            x[2] = -1
            file["y"] = np.arange(10)
        split = rk.convert(rk.sources.Hdf5(path), tmp_path / "out", **WHOLE)["train"]
        assert {name: [*split[name]] for name in split.schema} == {n: [*file[n]] for n in file}
        assert x[9] == 9


def with_filter(path, number, chunk, skipped=0):
    with h5py.File(path, "w") as file:
        file["y"] = np.arange(4)
        options = {"chunks": (4,), "compression": number, "allow_unknown_filter": True}
        file.create_dataset("x", (4,), "u1", **options).id.write_direct_chunk((0,), chunk, skipped)
    return path


def test_a_missing_filter_is_named_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    path = with_filter(tmp_path / "a.h5", 32001, b"packed")
    with pytest.raises(rk.InputError, match=r"'x' needs .*32001 \(Blosc\).*install hdf5plugin"):
        rk.sources.Hdf5(path)
    assert list(rk.sources.Hdf5(path, drop="x").schema) == ["y"]
    monkeypatch.setitem(sys.modules, "hdf5plugin", sys)
    with pytest.raises(rk.InputError, match="hdf5plugin lacks it too"):
        rk.sources.Hdf5(path)


def test_a_filter_that_the_writer_skipped_is_not_needed(tmp_path):
    source = rk.sources.Hdf5(with_filter(tmp_path / "a.h5", 32001, b"\1\2\3\4", skipped=1))
    assert source.take(np.arange(4))["x"].tolist() == [1, 2, 3, 4]


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("hdf5plugin"), reason="hdf5plugin is not installed")
def test_hdf5plugin_is_loaded_where_it_is_needed(tmp_path):
    import pyarrow

    path = with_filter(tmp_path / "a.h5", 32015, pyarrow.compress(b"\1\2\3\4", "zstd", True))
    code = "print(rk.sources.Hdf5(sys.argv[1]).take(np.arange(4))['x'])"
    assert (
        run_python("-c", f"import sys, numpy as np, recordkit as rk; {code}", path) == "[1 2 3 4]\n"
    )
