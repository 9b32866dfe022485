"""`pack`: every example comes back once, in its own split, with Grain's conventions."""

import json
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit.cli import main
from recordkit.dataset.dataset import contents_of
from recordkit.write.packing import packer, window_task
from recordkit.write.packing.fill import assign
from tests.oracles import flip, folder_bytes

ONE = {"split": "train=1"}
PACK = {"pack": {"tokens": 16}}


def examples(lengths, first=1):
    """No two tokens are equal, and none is 0."""
    ends = np.cumsum(lengths) + first
    return [
        {"id": n, "group": n % 11, "tokens": np.arange(end - length, end, dtype=np.int32)}
        for n, (length, end) in enumerate(zip(lengths, ends, strict=True))
    ]


def source(rows, more=""):
    return rk.sources.Records(
        rows, schema=rk.Schema.parse("id:int64,group:int64,tokens:int32[?]" + more)
    )


def unpacked(split, name="tokens"):
    found = Counter()
    for record in (split[n] for n in range(len(split))):
        values, ids, places = (record[name + end] for end in ("", "_segment_ids", "_positions"))
        assert ids.dtype == places.dtype == np.int32
        sizes = np.bincount(ids)[1:]
        assert sizes.all() and (np.diff(ids[: sizes.sum()]) >= 0).all()
        assert not any(each[sizes.sum() :].any() for each in (values, ids, places))
        for number, size in enumerate(sizes, 1):
            assert places[ids == number].tolist() == [*range(size)]
            found[tuple(values[ids == number].ravel().tolist())] += 1
    return found


def segments(rows, size, name="tokens"):
    lists = [np.asarray(row[name]) for row in rows]
    cuts = (each[at : at + size] for each in lists for at in range(0, len(each), size))
    return Counter(tuple(cut.ravel().tolist()) for cut in cuts)


def stored(folder):
    return {name: data for name, data in folder_bytes(folder).items() if name != "recipe.json"}


def command(*words):
    try:
        main([*map(str, words)])
    except SystemExit as stop:
        assert not stop.code


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(packer, "_FEWEST_ROWS", 50)
    monkeypatch.setattr(packer, "_WINDOW_BYTES", 1)
    monkeypatch.setattr(window_task, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(window_task, "_NUMBERS", 1)
    monkeypatch.setattr(window_task, "_RECORDS", 5)


@pytest.mark.parametrize("seed", range(12))
def test_unpacking_gives_each_example_once_in_its_own_split(seed, tmp_path, small_windows):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([1, 7, 16, 64]))
    rows = examples(rng.integers(0, rng.choice([size + 1, 3 * size]), 150))
    for row in rows:
        row |= {
            "mask": row["tokens"] % 3 == 0,
            "pairs": np.stack([row["tokens"], -row["tokens"]], 1),
        }
    whole = source(rows, ",mask:bool[?],pairs:int32[?,2]")
    options = [{}, {"group_by": "group"}, {"split_by": "hash:id"}, {"shuffle": False}][seed % 4]
    plain = rk.convert(whole, tmp_path / "plain", seed=seed, **options)
    given = dict(plain) if seed > 7 else whole
    options = {} if seed > 7 else options
    options |= {"map": dict, "executor": ThreadPoolExecutor(1)} if seed % 3 == 0 else {}
    pack = dict.fromkeys(("tokens", "mask", "pairs"), size)
    packed = rk.convert(given, tmp_path / "packed", seed=seed, pack=pack, **options)
    assert {*packed} == {*plain} and contents_of(packed).manifest.layout.fixed
    for split in plain:
        own = [rows[n] for n in plain[split]["id"]]
        for name in pack:
            assert unpacked(packed[split], name) == segments(own, size, name)
        assert (packed[split]["pairs"][..., 0] == packed[split]["tokens"]).all()


def test_no_record_is_overfull_and_few_are_needed():
    rng = np.random.default_rng(0)
    for size in (1, 2, 3, 10, 100, 1000) * 5:
        lengths = rng.integers(1, rng.integers(1, size + 1) + 1, rng.integers(1, 2000))
        filled = np.bincount(assign(lengths, size), lengths)
        assert filled.min() > 0 and filled.max() <= size and (filled <= size / 2).sum() <= 1


@pytest.mark.slow
def test_the_columns_are_those_of_grain(tmp_path):
    grain = pytest.importorskip("grain")
    rows = examples([9, 4, 2, 12, 3])
    lists = grain.MapDataset.source([{"tokens": row["tokens"]} for row in rows]).to_iter_dataset()
    theirs = grain.experimental.FirstFitPackIterDataset(
        lists, length_struct={"tokens": 32}, num_packing_bins=1
    )
    (right,) = theirs
    (ours,) = rk.convert(source(rows), tmp_path, pack={"tokens": 32}, **ONE)["train"]
    assert ours.keys() == right.keys()
    for name, column in right.items():
        np.testing.assert_array_equal(ours[name], column, strict=True)


def test_the_shards_are_the_same_for_any_workers_and_after_resuming(tmp_path, small_windows):
    rows, options = examples([5, 9, 30, 2] * 50), PACK | {"shards": 3, "compress": "tokens"}
    dataset = rk.convert(source(rows), tmp_path / "a", workers=1, **options)
    rk.convert(source(rows), tmp_path / "b", workers=3, **options)
    assert (np.diff(dataset["train"]["tokens"][:, 0]) < 0).mean() > 0.3
    flip(Path(dataset["train"].files[1]), 40)
    rk.convert(source(rows), tmp_path / "a", resume=True, **options)
    assert stored(tmp_path / "a") == stored(tmp_path / "b")
    with pytest.raises(rk.InputError, match="begun with pack"):
        rk.convert(
            source(rows),
            tmp_path / "a",
            resume=True,
            shards=3,
            pack={"tokens": 8},
            compress="tokens",
        )


def test_a_store_gets_the_same_shards(tmp_path, small_windows):
    rows = examples([5, 9, 30, 2] * 50)
    here = rk.convert(source(rows), tmp_path, **PACK)
    there = rk.convert(source(rows), f"memory://{tmp_path.name}/out", **PACK)
    assert contents_of(there).manifest.splits == contents_of(here).manifest.splits


def test_appends_follow_the_dataset_also_after_a_repair(tmp_path):
    old, new = examples([5, 9, 30]), examples([3, 20, 7], 100)
    rk.convert(source(old), tmp_path / "a", **PACK, **ONE)
    rk.repair(tmp_path / "a", path := tmp_path / "b")
    with pytest.raises(rk.InputError, match="with --pack tokens=16, which --pack tokens=8 contra"):
        rk.convert(source(new), path, append=True, pack={"tokens": 8})
    assert unpacked(rk.convert(source(new), path, append=True)["train"]) == segments(old + new, 16)
    last = examples([4, 4], 200)
    other = rk.convert(source(last), tmp_path / "c", **PACK, **ONE)
    merged = rk.convert(other["train"], path, append=True)
    assert unpacked(merged["train"]) == segments(old + new + last, 16)
    with pytest.raises(rk.InputError, match="packed already"):
        rk.convert(other["train"], tmp_path / "d", **PACK)
    rk.convert(source(old), tmp_path / "e", **ONE)
    with pytest.raises(rk.InputError, match="without --pack"):
        rk.convert(source(new), tmp_path / "e", append=True, **PACK)


def test_an_append_cannot_look_up_groups_that_were_left_out(tmp_path):
    rk.convert(source(examples([3] * 30)), tmp_path, group_by="group", **PACK)
    with pytest.raises(rk.InputError, match="'group', and --pack left that out"):
        rk.convert(source(examples([4] * 30)), tmp_path, append=True)


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        ({"tokens": 8, "mask": 9}, "one length, not tokens=8 and mask=9"),
        (
            {"tokens": 8, "mask": 8},
            "Record 1 of the source: 'mask' has the length 2, and 'tokens' has 3",
        ),
        ({"id": 8}, "'id' is int64.*Here it can take tokens, mask"),
        ({"other": 8}, "no field"),
        ({"tokens": 0}, "--pack tokens"),
        ("tokens", "a length for each field"),
    ],
)
def test_what_cannot_be_packed_is_refused(pack, message, tmp_path):
    rows = [row | {"mask": [True, False]} for row in examples([2, 3, 2])]
    with pytest.raises(rk.InputError, match=message):
        rk.convert(source(rows, ",mask:bool[?]"), tmp_path, pack=pack, **ONE)


def test_rows_whose_lengths_differ_can_be_skipped(tmp_path):
    rows = [row | {"mask": [True, False]} for row in examples([2, 3, 2])]
    pack = {"tokens": 8, "mask": 8}
    dataset = rk.convert(source(rows, ",mask:bool[?]"), tmp_path, pack=pack, on_error="skip", **ONE)
    assert unpacked(dataset["train"]) == segments(rows[::2], 8)
    assert len(contents_of(dataset).manifest.skipped) == 1


def test_splits_that_share_only_their_segment_ids_do_not_overlap(tmp_path):
    parts = {"train": np.arange(1, 801).reshape(-1, 8), "test": np.arange(801, 1601).reshape(-1, 8)}
    given = {name: {"tokens": tokens} for name, tokens in parts.items()}
    assert len(rk.convert(given, tmp_path, strict=True, **PACK)["test"]) == 50


def test_the_command_gives_an_account_and_a_recipe(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lists = [1, 2, 3], [], None, [4] * 9
    Path("a.jsonl").write_text("".join(json.dumps({"t": t, "id": 1}) + "\n" for t in lists))
    words = "convert", "jsonl", "a.jsonl", "--pack", "t=8", "--split", "train=1", "-o", "out"
    command(*words, "--dry-run")
    assert "2 examples into 2 records of 8, with 25.0% padding" in capsys.readouterr().out
    command(*words, "--json")
    summary = json.loads(capsys.readouterr().out)
    assert summary["padding"] == 0.25
    assert "Left out 2 examples with nothing to pack." in summary["notes"]
    assert "Left out 1 field by --pack: id." in summary["notes"]
    command("info", "out", "--command")
    assert "--pack t=8" in capsys.readouterr().out
    command(*words, "--json", "--if-changed")
    assert json.loads(capsys.readouterr().out)["status"] == "unchanged"
    Path("b.toml").write_text(
        '[datasets.a]\nsource = "jsonl"\ninputs = "a.jsonl"\noutput = "out"\npack = {t = 4}\n'
        'split = "train=1"\nraw = ["t"]'
    )
    command("build", "b.toml")
    assert rk.open("out").schema["t"].shape == (4,)


def clips(low, high, length, dtype="int16"):
    rng = np.random.default_rng(0)
    return [{"audio": rng.integers(low, high, length + n).astype(dtype)} for n in range(10)]


@pytest.mark.parametrize(
    ("rows", "warns"),
    [
        (clips(-3000, 3000, 2000), True),
        (clips(-100, 100, 2000, "int8"), True),
        (clips(0, 32000, 2000), False),
        (clips(-3000, 3000, 20), False),
        (clips(-100, -99, 2000, "int32"), False),
    ],
)
def test_only_costly_varints_are_warned_of(rows, warns, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "recordkit"):
        dataset = rk.convert(rk.sources.Records(rows), tmp_path)
    assert dataset.schema["audio"].encoding == "int64_list"
    assert ("--raw audio" in caplog.text) == warns


@pytest.mark.parametrize("mapped", [False, True])
def test_raw_lists_are_their_bytes_and_appends_follow(mapped, tmp_path):
    rows, name = clips(-3000, 3000, 2000), "clip" if mapped else "audio"
    options = {"strict": True, "shuffle": False, **ONE}
    if mapped:
        options |= {"map": lambda r: {"clip": r["audio"] + 0}, "executor": ThreadPoolExecutor(1)}
    rk.convert(rk.sources.Records(rows[:5]), tmp_path, raw=name, **options)
    train = rk.convert(rk.sources.Records(rows[5:]), tmp_path, append=True, **options)["train"]
    content = b"".join(Path(file).read_bytes() for file in train.files)
    for row, found in zip(rows, train[name], strict=True):
        assert row["audio"].astype("<i2").tobytes() in content and (found == row["audio"]).all()


def test_raw_is_refused_where_it_cannot_apply(tmp_path):
    rows = examples([2, 3])
    with pytest.raises(rk.InputError, match="--raw takes lists of numbers, and 'id' is int64"):
        rk.convert(source(rows), tmp_path, raw="id")
    rk.convert(source(rows), tmp_path)
    with pytest.raises(rk.InputError, match="made without --raw tokens"):
        rk.convert(source(rows), tmp_path, append=True, raw="tokens")
