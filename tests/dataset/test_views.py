"""Views, beside the same choices made on lists."""

import os
import pickle
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
import recordkit.tensorflow as rktf
import recordkit.torch as rkt
import recordkit.transforms as T
from recordkit.dataset.fetch import disk, gzip
from recordkit.dataset.shard import Shard
from tests.oracles import VIEWS, check_guarantees, examples, flip, ids, labelled

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return [labelled(tmp_path_factory.mktemp("part"), first, 60) for first in (0, 1000)]


def epochs(view, count, **options):
    loader = rk.Loader(view, 7, **options)
    return [ids(loader) for _ in range(count)]


def test_a_column_comes_alone_and_whole(tmp_path):
    rows = [{"n": n, "age": n if n % 2 else None, "ids": [n] * (n % 3)} for n in range(9)]
    split = rk.convert(rk.sources.Records(rows), tmp_path, split="train=1", shuffle=False)["train"]
    assert split["n"].tolist() == list(range(9)) and split[:0]["n"].tolist() == []
    assert split["age"].tolist() == [row["age"] for row in rows]
    assert [row.tolist() for row in split[2:]["ids"]] == [row["ids"] for row in rows[2:]]
    assert set(split.balance("age")["n"]) == {1, 3, 5, 7}
    assert split.select(split["age"] < 4)["n"].tolist() == [1, 3]
    with pytest.raises(KeyError, match="no field 'label'"):
        split["label"]


def test_select_filter_and_concat_are_those_of_lists(parts):
    a, b = parts
    assert a.select([5, -1, 5])["id"].tolist() == [5, 59, 5]
    seen = []
    odd = a.filter(lambda batch: seen.append([*batch]) or batch["id"] % 2 == 1, fields=["id"])
    both = rk.concat([odd[:3], b[58:], a[:0], odd.select([0])])
    assert [record["id"] for record in both] == [1, 3, 5, 1058, 1059, 1] and seen == [["id"]]
    assert both[1:5:2]["name"].tolist() == ["3", "1058"]


def test_balance_is_even_and_goes_on_through_common_classes(parts):
    found = epochs(view := parts[0].balance("label"), 3, shuffle=True)
    classes = parts[0]["label"]
    for records in found:
        assert Counter(classes[records].tolist()) == {0: 20, 1: 20, 2: 20}
        repeats = Counter(record for record in records if classes[record] == 2).values()
        assert max(repeats) - min(repeats) <= 1
    assert sorted(found[0]) == sorted(view["id"]) and {*found[0], *found[1], *found[2]} == {
        *range(60)
    }


@pytest.mark.slow
@settings(max_examples=60)
@given(
    sizes=st.lists(st.integers(1, 20), min_size=1, max_size=3),
    weights=st.lists(st.sampled_from([0.1, 0.7, 1, 3]), min_size=3, max_size=3),
    length=st.none() | st.integers(1, 99),
    shuffle=st.sampled_from([False, True, "stream"]),
)
def test_a_mix_meets_its_weights_and_goes_round_each_source(parts, sizes, weights, length, shuffle):
    sources = [parts[0][20 * n :][:size] for n, size in enumerate(sizes)]
    view, weights = rk.mix(sources, weights[: len(sizes)], length), weights[: len(sizes)]
    found = epochs(view, 3, shuffle=shuffle, lanes=4)
    assert sorted(found[0]) == sorted(view["id"]) and len(view) == (length or sum(sizes))
    for number, size in enumerate(sizes):
        own = [sorted(r - 20 * number for r in records if r // 20 == number) for records in found]
        count = len(own[0])
        assert abs(count - len(view) * weights[number] / sum(weights)) < 1
        assert own == [sorted(np.arange(e * count, (e + 1) * count) % size) for e in range(3)]
        so_far = np.cumsum(view["id"] // 20 == number)
        assert np.abs(so_far - np.arange(1, len(view) + 1) * count / len(view)).max() <= 1


@pytest.mark.parametrize("stratify", [None, "label"])
@pytest.mark.parametrize("group_by", [None, "group"])
def test_folds_hold_each_record_out_once(parts, stratify, group_by):
    folds = parts[0].folds(5, seed=1, stratify=stratify, group_by=group_by)
    assert sorted(ids([{"id": held["id"]} for _, held in folds])) == list(range(60))
    for train, held in folds:
        assert sorted([*train["id"], *held["id"]]) == list(range(60)) and abs(len(held) - 12) <= 2
        assert not group_by or not {*train["group"]} & {*held["group"]}
        expected = np.bincount(parts[0]["label"]) / 5
        assert not stratify or np.abs(np.bincount(held["label"], minlength=3) - expected).max() < (
            2 if group_by else 1
        )
    assert (
        folds[0][1]["id"].tolist() != parts[0].folds(5, 2, stratify, group_by)[0][1]["id"].tolist()
    )


def test_the_repeats_of_a_record_stay_in_one_fold(parts):
    for train, held in parts[0].balance("label").folds(3):
        assert not {*train["id"]} & {*held["id"]}


@pytest.fixture(scope="module")
def repeating(tmp_path_factory):
    """Views that reach some stored records by more than one way."""
    folder = tmp_path_factory.mktemp("repeating")
    a, b = labelled(folder / "a", 0, 60), labelled(folder / "b", 1000, 60)
    (folder / "link").symlink_to(folder / "a")
    copy = rk.open(shutil.copytree(folder / "a", folder / "copy"))["train"]
    more = {**b[range(60)], "id": np.arange(2000, 2060), "group": np.arange(2000, 2060) // 2}
    grown = rk.convert(rk.sources.Arrays(more, label="label"), folder / "a", append=True)["train"]
    first = rk.open(folder / "a", version=1)["train"]
    return {
        "opened twice": rk.concat([a, first]),
        "through a link": rk.concat([a, b, rk.open(folder / "link", version=1)["train"]]),
        "through ..": rk.concat([rk.open(folder / "b" / ".." / "a")["train"], grown[:70]]),
        "as plain files": rk.concat([rk.open(b.files[1:])["train"], rk.open(b.files)["train"]]),
        "a copy": rk.concat([copy[20:], a]),
        "nested": rk.concat([rk.concat([a, b]), a]),
        "a mix in a concat": rk.concat([b[::2], rk.mix([a, b], [1, 3], 90), a.balance("label")]),
        "versions": rk.mix([first, grown]),
        "pickled": pickle.loads(pickle.dumps(rk.concat([rk.concat([b, first]), grown]))),
    }


@pytest.mark.parametrize("stratify", [None, "label"])
@pytest.mark.parametrize("group_by", [None, "group"])
def test_a_stored_record_is_in_one_fold_however_it_is_reached(repeating, stratify, group_by):
    for kind, view in repeating.items():
        folds = view.folds(3, stratify=stratify, group_by=group_by)
        assert sorted(n for _, held in folds for n in held["id"]) == sorted(view["id"]), kind
        assert not any({*fit["id"]} & {*held["id"]} for fit, held in folds), kind


def test_equal_shards_of_one_dataset_hold_different_records(tmp_path):
    split = rk.convert({"n": np.zeros(4, int)}, tmp_path, split="train=1", shards=4)["train"]
    assert [len(held) for _, held in rk.concat([split, split]).folds(4)] == [2, 2, 2, 2]


def test_the_files_of_a_view_hold_just_its_records(parts, caplog):
    a, b = parts
    for view in (
        a[20:],
        a[:0],
        rk.concat([a, b])[:0],
        rk.concat([a, b]),
        rk.concat([a, b[:20], a]),
        rk.concat([rk.concat([a[:30], b]), a[30:]]),
        rk.concat([a, b])[40:80],
        rk.mix([a, b], [1, 2], 180),
        a.select(range(39, 19, -1)),
    ):
        assert sorted(example["id"][0] for example in examples(view.files)) == sorted(view["id"])
    assert rk.concat([a, b, a]).files == [*a.files, *b.files, *a.files]
    assert "slice" not in caplog.text


def test_files_that_hold_other_records_are_refused_and_a_slice_warns(parts, caplog):
    a, b = parts
    for view, said in (
        *((make(a, b), "") for make in VIEWS.values()),
        (a.folds(3)[0][1], f"only some records of {a.files[0]}"),
        (a.select([*range(19), 0]), "only some records"),
        (rk.concat([a, a[:1]]), "more often than others"),
        (rk.mix([a, b], length=40), "other records in each epoch"),
    ):
        with pytest.raises(rk.InputError, match=f"{said}.*recordkit.convert"):
            _ = view.files
    assert a[5:25].files == a.files[:2] and "has 20 records, and its files hold 40" in caplog.text
    assert a[::2].files == a.files and "has 30 records, and its files hold 60" in caplog.text


def test_a_failing_transform_gives_a_class_name_as_the_records_name(tmp_path):
    source = pd.DataFrame({"name": pd.Categorical(["zoe", "al"])})
    split = rk.convert(source, tmp_path, split="train=1", shuffle=False)["train"]
    with pytest.raises(rk.RecordkitError, match=r"record 0 of 'train' \('zoe'\)"):
        list(rk.Loader(split, 1, transform=lambda record, rng: 1 / 0))


def test_what_cannot_be_a_view_is_refused(parts, tmp_path):
    a, _ = parts
    other = rk.convert(
        rk.sources.Arrays({**a[range(60)], "label": ["x"] * 60}, label="label"), tmp_path
    )
    for said, make in {
        "'label' is int64.*classes 0, 1, 2 in Split 0.*classes x": lambda: rk.concat(
            [a, other["train"]]
        ),
        "Record 60 is outside": lambda: a.select([0, 60]),
        "mask has 2 values": lambda: a.select([True, False]),
        "at least one": lambda: a.filter(lambda batch: batch["id"] < 0),
        "a bool for each": lambda: a.filter(lambda batch: True),
        "weights must be 2": lambda: rk.mix([a, a], [1, -1]),
        "no records": lambda: rk.mix([a, a[:0]]),
        "cannot fill 31 folds": lambda: a.folds(31, group_by="group"),
        "single value": lambda: a.balance("image"),
    }.items():
        with pytest.raises(rk.InputError, match=said):
            make()


@pytest.mark.slow
@pytest.mark.parametrize("kind", VIEWS)
@pytest.mark.parametrize("shuffle", [True, "stream"])
def test_the_guarantees_hold_for_views(parts, kind, shuffle):
    view = VIEWS[kind](*parts)
    for worlds, remainder in ((2, 3), "keep"), ((3, 1), "pad"), ((1, 2), "drop"):
        check_guarantees(rk.Loader, view, worlds, (4, 3), remainder, 0.5, shuffle, lanes=4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_is_a_split_everywhere(parts, kind, tmp_path):
    view = VIEWS[kind](*parts)
    options = {"shuffle": True, "epochs": 2, "transform": T.RandomFlip(fields="image")}
    expected = list(rk.Loader(pickle.loads(pickle.dumps(view)), 8, **options))
    for load in rktf.load(view, 8, **options), rkt.load(view, 8, num_workers=1, **options):
        for ours, theirs in zip(load, expected, strict=True):
            assert all(np.array_equal(ours[name], theirs[name]) for name in ("id", "image"))
    written = rk.convert(view, tmp_path, split="train=1", shuffle=False)["train"]
    assert [example["id"][0] for example in examples(written.files)] == view["id"].tolist()
    for name in VIEWS.keys() - {kind}:
        with pytest.raises(rk.InputError, match="saved with dataset"):
            rk.Loader(VIEWS[name](*parts), 8).load_state_dict(rk.Loader(view, 8).state_dict())


def test_a_state_follows_a_view_to_another_place(parts, tmp_path):
    moved = [
        rk.open(shutil.copytree(os.path.dirname(part.files[0]), tmp_path / str(n)))["train"]
        for n, part in enumerate(parts)
    ]
    first, second = (rk.Loader(VIEWS["nested"](*each), 5, shuffle=True) for each in (parts, moved))
    second.load_state_dict(first.state_dict(batches=2))
    assert ids(second) == ids(first)[10:]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["concat", "nested"])
def test_views_of_compressed_shards_and_of_stores(parts, kind, new_folder, s3, monkeypatch):
    monkeypatch.setattr(gzip, "WINDOW_BYTES", 1000)
    monkeypatch.setenv("RECORDKIT_CACHE_SIZE", "8kB" if kind == "nested" else "1MB")
    remote = rk.open(s3.put(os.path.dirname(parts[1].files[0]), "b"))["train"]
    expected = [*map(sorted, epochs(VIEWS[kind](*parts), 2))]
    packed = labelled(new_folder(), 0, 60, compression="gzip")
    for a, b, shuffle in (
        (packed, parts[1], True),
        (parts[0], remote, True),
        (parts[0], remote, "stream"),
    ):
        view = VIEWS[kind](a, b)
        assert [*map(sorted, epochs(view, 2, shuffle=shuffle, lanes=4))] == expected
        assert view[-1]["id"] == VIEWS[kind](*parts)[-1]["id"]


def test_a_streamed_view_reads_long_runs(numbered, monkeypatch):
    split, runs, read = numbered(200_000), [], Shard.read_spans

    def counting(shard, starts, ends, out):
        runs.append(1 + np.count_nonzero(starts[1:] != ends[:-1]))
        read(shard, starts, ends, out)

    monkeypatch.setattr(Shard, "read_spans", counting)
    monkeypatch.setattr(disk, "disk_reads", iter(range(10**9)).__next__)
    rows = np.random.default_rng(0).permutation(200_000)[:100_000]
    view = rk.mix([split.select(rows), split], length=150_000)
    assert sorted(ids(rk.Loader(view, 256, shuffle="stream"))) == sorted(view["id"])
    assert 0 < sum(runs) < 500
    assert len(pickle.dumps(view)) < 4.1 * len(rows)


def test_damage_is_named_through_a_view(new_folder):
    a, b = (labelled(new_folder(), first, 60) for first in (0, 1000))
    flip(b.files[1], 30)
    with pytest.raises(rk.DamagedDatasetError, match=f"{b.files[1]}: record 0"):
        list(islice(rk.Loader(rk.mix([a, b]), 8, shuffle=True), 99))


def test_likely_mistakes_are_named(tmp_path, caplog):
    source = rk.sources.Arrays({"who": np.arange(40) // 2, "y": ["a", "b"] * 20}, label="y")
    train = rk.convert(source, tmp_path, group_by="who")["train"]
    train.folds(3, group_by="who")
    assert "group_by" not in caplog.text
    train[2:].folds(3)
    assert "group_by='who'" in caplog.text
    with pytest.raises(rk.InputError, match="Add that to fields"):
        train.filter(lambda batch: batch["y"] == 0, fields="who")
    with pytest.raises(rk.InputError, match="comes as a number"):
        train.filter(lambda batch: batch["y"] == "a")
