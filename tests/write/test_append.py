"""Appending: nothing old moves, and every version stays as it was."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import recordkit as rk
from recordkit.storage.url import Url
from tests.oracles import ROOT, as_lists, everything, examples, flip, folder_bytes, ids


def batch_of(first, count, kinds="ab"):
    numbers = np.arange(first, first + count)
    arrays = {"id": numbers, "group": numbers % 23, "name": [*map(str, numbers)]}
    return rk.sources.Arrays(
        arrays | {"kind": [kinds[n % len(kinds)] for n in numbers]}, label="kind"
    )


def content(dataset):
    classes = dataset.schema["kind"].classes
    return classes, {
        name: [(r["id"], classes[r["kind"]]) for r in split] for name, split in dataset.items()
    }


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    steps=st.lists(
        st.tuples(st.integers(1, 90), st.sampled_from(["ab", "b", "ca", "dc"])), max_size=4
    ),
    options=st.sampled_from(
        [{}, {"group_by": "group"}, {"stratify": "kind"}, {"compression": "gzip"}]
    ),
    given_split=st.sampled_from([None, None, "eval=0.5,later=0.5"]),
)
def test_no_record_moves_and_old_versions_stay(new_folder, steps, options, given_split):
    folder = rk.convert(batch_of(0, 10), new_folder(), shards=2, **options).path
    history, expected = [content(rk.open(folder))], [(n, "ab"[n % 2]) for n in range(10)]
    for count, kinds in steps:
        old = {path: (path.read_bytes(), path.stat().st_ino) for path in folder.glob("*.tfrecord*")}
        source, first = batch_of(len(expected), count, kinds), len(expected)
        history.append(content(rk.convert(source, folder, append=True, split=given_split)))
        expected += [(n, kinds[n % len(kinds)]) for n in range(first, first + count)]
        assert old == {path: (path.read_bytes(), path.stat().st_ino) for path in old}
        (known, before), (classes, after) = history[-2:]
        assert classes[: len(known)] == known
        assert all(after[name][: len(records)] == records for name, records in before.items())
    assert [content(rk.open(folder, version=n + 1)) for n in range(len(history))] == history
    splits = history[-1][1]
    assert sorted(record for records in splits.values() for record in records) == expected
    for name, records in splits.items():
        found = examples(sorted(folder.glob(f"{name}-*.tfrecord*")))
        assert [example["id"][0] for example in found] == [number for number, _ in records]
    if "group_by" in options:
        groups = [{number % 23 for number, _ in records} for records in splits.values()]
        assert sum(map(len, groups)) == len(set().union(*groups))
    assert rk.verify(folder) == []


@pytest.mark.slow
def test_the_proportions_hold_for_large_and_for_tiny_appends(tmp_path):
    rk.convert(batch_of(0, 1000), tmp_path, split="train=0.8,eval=0.2")
    assert [*map(len, rk.convert(batch_of(1000, 100), tmp_path, append=True).values())] == [
        880,
        220,
    ]
    for number in range(1100, 1140):
        dataset = rk.convert(batch_of(number, 1), tmp_path, append=True)
    assert 222 < len(dataset["eval"]) < 235


def test_given_splits_join_those_of_the_dataset(tmp_path):
    rk.convert({"train": batch_of(0, 4), "validation": batch_of(4, 4)}, tmp_path)
    dataset = rk.convert({"val": batch_of(8, 2), "test": batch_of(10, 1)}, tmp_path, append=True)
    assert {name: len(split) for name, split in dataset.items()} == {
        "train": 4,
        "validation": 6,
        "test": 1,
    }


@pytest.mark.parametrize(
    "change",
    [
        {"more": [1]},
        {"id": [0.5]},
        {"id": np.ones(1, "i4")},
        {"id": [[1, 2]]},
        {"name": [b"x"]},
        {"id": None},
    ],
)
def test_another_schema_is_refused_with_nothing_changed(tmp_path, change):
    before = folder_bytes(rk.convert(batch_of(0, 10), tmp_path).path)
    arrays = {"id": [1], "group": [1], "name": ["x"], "kind": ["a"]} | change
    with pytest.raises(rk.InputError, match=f"{next(iter(change))!r} is .* in the dataset"):
        rk.convert(
            {name: column for name, column in arrays.items() if column is not None},
            tmp_path,
            append=True,
        )
    assert folder_bytes(tmp_path) == before


def test_a_few_rows_may_look_narrower(here, cli):
    Path("a.csv").write_text("x,code,age,y\n0.5,A1,,3\n1.5,B2,4,1\n")
    Path("b.csv").write_text("x,code,age,y\n2,007,,12\n")
    cli("convert", "csv", "a.csv", "--label", "y", "-o", "out")
    said = cli("convert", "csv", "b.csv", "--split", "train=1", "--append", "-o", "out")
    assert "Added 1 record, as version 2" in said[1], said
    assert rk.open("out")["train"][-1] == {"x": 2, "code": "007", "age": None, "y": 12}
    assert json.loads(cli("info", "out", "--json")[1])["versions"] == [
        {"version": 1, "records": {"train": 1, "eval": 1}},
        {"version": 2, "records": {"train": 2, "eval": 1}},
    ]
    assert "no dataset to append to" in cli("convert", "csv", "b.csv", "--append", "-o", "typo")[2]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([[1], [1, 2]], [[]]),
        ([["a"], []], [[]]),
        ([[1, None], [1]], [[1, 2], [3, 4]]),
        ([[1, None], None], [[1], None, [2, 3]]),
        (["a", None], pa.nulls(2, "float64")),
        ([date(2020, 1, 1), None], [None]),
        ([Decimal("123.25")], [Decimal("1.1")]),
    ],
)
def test_a_narrower_table_is_taken(tmp_path, first, second):
    rk.convert(pa.table({"v": first}), tmp_path, split="train=1", shuffle=False)
    found = rk.convert(pa.table({"v": second}), tmp_path, append=True, shuffle=False)["train"]
    assert found.to_arrow()["v"].to_pylist() == first + pa.array(second).to_pylist()


def test_open_readers_go_on_and_old_states_name_their_version(tmp_path):
    train = rk.convert(batch_of(0, 100), tmp_path, shards=9)["train"]
    loader, pickled = rk.Loader(train, 5, threads=0), pickle.dumps(train)
    state, expected = loader.state_dict(batches=2), ids(rk.Loader(rk.open(tmp_path)["train"], 5))
    later = rk.Loader(rk.convert(batch_of(100, 50), tmp_path, append=True)["train"], 5)
    rk.convert(batch_of(150, 50), tmp_path, append=True)
    assert ids(loader) == ids(rk.Loader(pickle.loads(pickled), 5)) == expected
    for version, saved in (1, state), (2, later.state_dict()):
        with pytest.raises(rk.InputError, match=f"version={version}"):
            rk.Loader(rk.open(tmp_path)["train"], 5).load_state_dict(saved)
    (resumed := rk.Loader(rk.open(tmp_path, version=1)["train"], 5)).load_state_dict(state)
    assert ids(resumed) == expected[10:]
    with pytest.raises(rk.InputError, match="latest is 3"):
        rk.open(tmp_path, version=4)


def save(name, value, size=(6, 4)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB" if value % 2 else "L", size, value).save(name)


@pytest.mark.parametrize("size", [(6, 4), (5, 5)])
def test_update_adds_new_files_and_reports_the_others(here, cli, size):
    for number in range(4):
        save(
            f"in/{'dog' if number % 2 else 'eel'}/{number}.png", number, (6, 4) if number else size
        )
    words = "convert", "images", "in", "--update", "--resume", "-o", "out"
    assert cli(*words)[0] == 0
    before = folder_bytes("out")
    assert "nothing was changed" in cli(*words)[1] and folder_bytes("out") == before
    save("in/cat/a much longer name.png", 8)
    save("in/dog/1.png", 99)
    Path("in/eel/0.png").unlink()
    status, printed, errors = cli(*words)
    assert status == 0 and "Added 1 record" in printed, errors
    assert (
        "1 file changed since the conversion: dog/1.png" in errors
        and "gone since the conversion: eel/0.png" in errors
    )
    found = {
        r["name"]: (r["label"], r["image"][0, 0, 0]) for s in rk.open("out").values() for r in s
    }
    assert found == {
        "eel/0.png": (1, 0),
        "dog/1.png": (0, 1),
        "eel/2.png": (1, 2),
        "dog/3.png": (0, 3),
        "cat/a much longer name.png": (2, 8),
    }


def test_a_bad_file_does_not_stop_later_nights_and_damage_has_a_way_out(here, cli):
    save("in/a/1.png", 1)
    words = "convert", "images", "in", "--update", "--on-error", "skip", "-o"
    cli(*words, "out")
    Path("in/a/2.png").write_bytes(Path("in/a/1.png").read_bytes()[:50])
    before, (status, _, errors) = folder_bytes("out"), cli(*words, "out")
    assert (status, folder_bytes("out")) == (0, before) and "2.png" in errors
    flip(rk.open("out")["train"].files[0], 30)
    assert "recordkit repair" in cli(*words, "out")[2]


def test_resume_never_doubles_and_mends_either_version(tmp_path):
    rk.convert(batch_of(0, 50), tmp_path)
    whole = folder_bytes(rk.convert(batch_of(50, 50), tmp_path, append=True).path)
    for file in rk.open(tmp_path)["train"].files:
        flip(file, 40)
    assert len(rk.verify(tmp_path)) == 2
    rk.convert(batch_of(50, 50), tmp_path, append=True, resume=True)
    rk.convert(batch_of(0, 50), tmp_path, resume=True)
    assert folder_bytes(tmp_path) == whole
    assert rk.convert(batch_of(100, 50), tmp_path, append=True, resume=True).version == 3


def test_repair_keeps_the_versions_and_overwrite_removes_them_all(tmp_path):
    folder = rk.convert(batch_of(0, 50), tmp_path / "a").path
    whole = content(rk.convert(batch_of(50, 100, "c"), folder, append=True))
    flip(rk.open(folder)["train"].files[1], 40)
    mended = rk.repair(folder, tmp_path / "b")
    assert content(rk.open(mended.path, version=1)) == content(rk.open(folder, version=1))
    assert content(mended)[1]["train"] == whole[1]["train"][:45] + whole[1]["train"][46:]
    flip(shutil.copytree(folder, tmp_path / "c") / "manifest.json", 3000)
    assert len(rk.repair(tmp_path / "c", tmp_path / "d")["train"]) == 134
    rk.convert(batch_of(0, 9), folder, overwrite=True)
    assert folder_bytes(folder) == folder_bytes(rk.convert(batch_of(0, 9), tmp_path / "e").path)


@pytest.mark.parametrize("name", ["fixed", "general", "gzip"])
def test_a_dataset_of_the_first_release_takes_more(tmp_path, name):
    golden = rk.open(ROOT / "tests/golden/v1" / name)["train"]
    folder = shutil.copytree(Path(golden.files[0]).parent, tmp_path / "a")
    found = everything(rk.convert(golden, folder, append=True, shuffle=False)["train"])
    assert all(
        as_lists(found[key]) == as_lists(column) * 2 for key, column in everything(golden).items()
    )


@pytest.mark.slow
def test_a_run_stays_with_the_version_that_it_trained_on(here, cli):
    rk.convert(batch_of(0, 50), "out")
    rk.convert(batch_of(50, 50), "out", append=True)
    assert (
        json.loads(cli("train", "out", "-o", "run", "--max-steps", 2, "--json")[1])[
            "dataset_version"
        ]
        == 2
    )
    rk.convert(batch_of(100, 50, "c"), "out", append=True)
    assert json.loads(cli("evaluate", "run", "--json")[1])["records"] == 10
    assert cli("train", "out", "-o", "run", "--max-steps", 3, "--resume")[0] == 0


@pytest.mark.parametrize("remote", [False, True])
def test_of_two_appends_at_once_none_is_lost_or_half_there(tmp_path, s3, remote):
    place = rk.convert(batch_of(0, 50), f"{s3.url}/a" if remote else tmp_path).path

    def attempt(first):
        with suppress(rk.RecordkitError):
            rk.convert(batch_of(first, 500), str(place), append=True, shards=4)
            return range(first, first + 500)
        return []

    with ThreadPoolExecutor(2) as pool:
        added = [number for numbers in pool.map(attempt, [1000, 2000]) for number in numbers]
    assert added and sorted(rk.concat(rk.open(str(place)).values())["id"]) == [*range(50), *added]
    assert rk.verify(str(place)) == []


def test_an_append_at_a_url_on_a_cluster_resumes_to_the_local_bytes(
    tmp_path, s3, cluster, monkeypatch
):
    for place in tmp_path, f"{s3.url}/a":
        train = rk.convert(batch_of(0, 50), place)["train"]
    rk.convert(batch_of(50, 99, "c"), tmp_path, append=True, shards=3)
    options, write = {"append": True, "shards": 3, "scheduler": cluster.address}, Url.write_bytes

    def failing(url, content):
        if url.name == "manifest.json":
            raise KeyboardInterrupt
        write(url, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Url, "write_bytes", failing)
        rk.convert(batch_of(50, 99, "c"), place, **options)
    assert rk.open(place).version == 1 and rk.verify(place) == []
    for resume, said in (False, "--resume"), (True, "Another append"):
        with pytest.raises(rk.InputError, match=said):
            rk.convert(batch_of(500, 9), place, append=True, resume=resume)
    rk.convert(batch_of(50, 99, "c"), place, resume=True, **options)
    assert s3.content(place) == folder_bytes(tmp_path)
    assert (
        len(ids(islice(rk.Loader(pickle.loads(pickle.dumps(train)), 9, shuffle="stream"), 99)))
        == 45
    )


def test_files_that_the_dataset_has_are_not_added_unannounced(here, cli):
    for number in range(3):
        save(f"in/a/{number}.png", number)
    save("other/a/0.png", 9)
    cli("convert", "images", "in", "-o", "out")
    before = folder_bytes("out")
    assert "pass --update" in cli("convert", "images", "in", "-o", "out", "--append")[2]
    assert folder_bytes("out") == before
    assert cli("convert", "images", "other", "-o", "out", "--append")[0] == 0
    Path("in/b").mkdir()
    Path("in/a/1.png").rename("in/b/1.png")
    assert "moved: b/1.png" in cli("convert", "images", "in", "-o", "out", "--update")[2]


def test_resuming_one_version_tells_of_damage_in_another(tmp_path, caplog):
    caplog.set_level("INFO", "recordkit")
    rk.convert(first := {"id": np.arange(9)}, tmp_path, split="train=1")
    later = rk.convert({"id": np.arange(9, 14)}, tmp_path, append=True)["train"].files[-1]
    flip(later, 20)
    rk.convert(first, tmp_path, split="train=1", resume=True)
    assert "still damaged, in what another version added: train-00001" in caplog.text
    assert "Nothing was missing" not in caplog.text
