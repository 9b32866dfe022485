"""The checks on written records warn of a misread input, and leave an ordinary one in peace."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import recordkit as rk
from recordkit.write import conversion
from recordkit.write.run_tasks import Job
from recordkit.write.shard_task import ShardTask


@pytest.fixture
def said(new_folder, caplog):
    def convert(source, out=None, **options):
        caplog.clear()
        rk.convert(source, out or new_folder() / "out", **options)
        return "\n".join(r.message for r in caplog.records if r.levelname == "WARNING")

    return convert


def pixels(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 4, 4), np.uint8)


def leaking(count=200, shared=0.5):
    train, test = pixels(count), pixels(count // 4, 1)
    copies = int(len(test) * shared)
    test[:copies] = train[count - copies :]
    return {
        "train": {"x": train, "number": np.arange(count)},
        "test": {"x": test, "number": np.arange(len(test))},
    }


@pytest.mark.parametrize("count", [40, 40_000])
@pytest.mark.parametrize("shuffle", [True, False])
def test_copies_are_found_at_any_size_and_a_few_are_let_pass(said, count, shuffle):
    options = {"shuffle": shuffle, "shards": 3}
    assert "of the records of test are also in train" in said(leaking(count), **options)
    assert not said(leaking(count, 0.05), **options)


COLUMNS = {
    "numbers": lambda n: {"a": n * 0.37, "b": n % 7},
    "gaps": lambda n: {"a": n * 0.37, "b": pa.array(n % 7, mask=n % 3 == 0)},
    "text": lambda n: {"text": [f"Sentence {i} of a long story" + "." * (i % 600) for i in n]},
    "lists": lambda n: {"tokens": [[i, *range(i % 5)] for i in n.tolist()]},
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_rows_are_the_same_whatever_their_ids_and_labels(said, kind):
    def table(rows, first):
        own = np.arange(len(rows))
        return pa.table({"serial": first + own, **COLUMNS[kind](rows), "label": own % 2})

    train = table(np.arange(900), 0)
    assert "About 100%" in said({"train": train, "val": table(np.arange(701, 801), 5000)})
    assert not said({"train": train, "val": table(np.arange(900, 1000), 0)})


@pytest.mark.parametrize("values", [2, 6, 12, 25])
@pytest.mark.parametrize("count", [60, 5000])
def test_tables_that_repeat_by_nature_are_quiet(said, values, count):
    def table(rows, seed):
        columns = np.random.default_rng(seed).integers(0, values, (3, rows))
        return {"id": np.arange(rows) + seed * count, **dict(zip("abc", columns, strict=True))}

    assert not said({"train": table(count, 0), "test": table(count // 3, 1)})


def test_images_under_other_names_and_classes_are_found(tmp_path, said):
    for split, images in ("train", pixels(12)), ("test", pixels(12)[1:7]):
        for number, image in enumerate(images):
            (folder := tmp_path / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{split}{number}.png")
    assert "with the same image" in said(rk.sources.Images(tmp_path))


def test_the_splits_of_an_append_are_compared(tmp_path, said):
    first = {s: {"x": pixels(9, n), "number": np.arange(9)} for n, s in ((5, "train"), (6, "test"))}
    assert not said(first, tmp_path / "out")
    with pytest.raises(rk.InputError, match="also in train"):
        said(leaking(), tmp_path / "out", append=True, strict=True)
    assert rk.open(tmp_path / "out").version == 1


def test_the_finding_is_the_same_through_runs_and_after_a_resume(tmp_path, said, monkeypatch):
    source = leaking(8000)
    assert (direct := said(source, shards=3))
    monkeypatch.setattr(Job, "scatters", True)
    assert said(source, shards=3) == direct
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(conversion, "publish", lambda *_: 1 / 0)
        said(source, tmp_path / "out", shards=3)
    monkeypatch.delattr(ShardTask, "__call__")
    assert said(source, tmp_path / "out", shards=3, resume=True) == direct


@pytest.mark.slow
def test_samples_come_back_from_a_cluster(said, cluster):
    assert "also in train" in said(leaking(), scheduler=cluster.address)


def sparse(count, **has):
    rows = np.arange(count)
    return pa.table({"id": rows // 2} | {n: pa.array(rows, mask=~f(rows)) for n, f in has.items()})


@pytest.mark.parametrize("count", [12, 3000])
def test_halves_are_noticed(tmp_path, said, count):
    halves = {"x": lambda n: n % 2 == 0, "answer": lambda n: n % 2 == 1}
    with pytest.raises(rk.InputError, match="never occur together"):
        said(sparse(count, **halves), tmp_path / "out", strict=True)
    assert not (tmp_path / "out" / "manifest.json").exists()
    assert not said(sparse(count, **halves, **dict.fromkeys("abc", lambda n: n >= 0)))
    assert not said(sparse(count, x=lambda n: n % 2 == 0, y=lambda n: n % 3 == 0))
    assert not said(sparse(count, x=lambda n: n % 10 > 0, error=lambda n: n % 10 == 0))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_halves_whose_gaps_are_nan_are_noticed(said, dtype):
    values, odd = np.arange(40, dtype=dtype), np.arange(40) % 2 == 1
    u, v = np.where(odd, values, np.nan), np.where(odd, np.nan, values)
    assert "never occur together" in said({"u": u, "v": v})
    assert not said({"u": u, "v": u})


def labelled(labels, seed=0):
    return rk.sources.Arrays({"x": pixels(len(labels), seed), "k": np.array(labels)}, label="k")


def test_a_class_for_each_record_is_noticed(said):
    assert "'k' has 50 classes for 50 records" in said(labelled(range(50)))
    assert not said(labelled(range(8)))
    assert not said(labelled([0, 500, 9000] * 20))
    assert not said(labelled([*range(50)] * 2))


@pytest.mark.parametrize("times", [10, 3000])
def test_classes_of_one_split_are_noticed(said, times):
    source = {
        "train": labelled(["cat", "dog"] * times),
        "test": labelled(["cat", "wolf"] * (times // 2), 1),
    }
    assert "1 class in test and not in train: wolf" in said(source)
    assert not said({"train": source["train"], "test": labelled(["dog", "cat"] * 5, 1)})


def test_rare_classes_and_unlabelled_splits_are_quiet(said):
    rare = np.random.default_rng(0).zipf(1.3, 2000) % 700
    assert not said({"train": labelled(rare[:1600]), "test": labelled(rare[1600:], 1)})
    assert not said({"train": labelled([0, 1] * 30), "test": {"x": pixels(30, 1)}})
    assert not said({"train": labelled([0] * 9000 + [1]), "test": labelled([0, 1] * 50, 1)})


@pytest.mark.parametrize("tags", [{"follows": "boxes"}, {}])
def test_lists_of_flags_that_match_are_no_overlap(said, tags):
    schema = {
        "image": rk.Field("uint8", (4, 4), encoding="pixels"),
        "boxes": rk.Field("float32", (None, 4), role="boxes"),
        "hard": rk.Field("bool", (None,), **tags),
    }

    def split(seed):
        boxes = np.random.default_rng(seed).random((10, 4), np.float32) + np.float32([0, 0, 2, 2])
        rows = [
            {"image": image, "boxes": boxes[: n + 1], "hard": np.zeros(n + 1, bool)}
            for n, image in enumerate(pixels(10, seed))
        ]
        return rk.sources.Records(rows, schema=schema)

    assert "also in" not in said({"train": split(0), "test": split(1)})
    assert "also in" in said({"train": split(0), "test": split(0)})
