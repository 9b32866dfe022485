"""From ALASKA2's layout to a file of predictions."""

import csv
import json
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import recordkit as rk
import recordkit.tensorflow as rktf
import recordkit.torch as rkt
import recordkit.transforms as T
from recordkit.train import detection
from tests.pictures import write_alaska


@pytest.fixture
def pairs(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_alaska(Path("alaska"), 40)
    status, printed, errors = cli(
        "convert", "stego", "alaska", "--split", "train=30,eval=10", "-o", "pairs"
    )
    assert (status, errors) == (0, "")
    return printed


def test_the_summary_counts_coefficients_and_finds_a_second_compression(pairs, cli):
    assert "JMiPOD: 4.17% of coefficients changed; the largest change is 1." in pairs
    assert "UERD: 16.67% of coefficients" in pairs
    assert [*rk.open("pairs").schema] == ["name", "cover", "stego", "stego_2"]
    with Image.open("alaska/UERD/7.jpg") as image:
        image.save("alaska/UERD/7.jpg", quality=90, subsampling=0)
    words = "--cover", "alaska/Cover", "--stego", "a=alaska/JMiPOD", "--stego", "train=alaska/UERD"
    _, printed, errors = cli("convert", "stego", *words, "-o", "again")
    assert "train: 16.67% of coefficients changed; the largest change is 1." in printed
    assert "train has other quantization tables or sampling than cover in 1 pair: 7.jpg" in errors


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize("decode", ["dct", "ycbcr"])
def test_every_loader_gives_the_same_pairs_and_unpairs_them(pairs, decode):
    split = rk.open("pairs")["eval"]
    options = {"decode": decode, "shuffle": True, "transform": [T.OneStego(), T.Dihedral()]}
    expected = list(rk.Loader(split, 4, threads=0, **options))
    assert ("stego_tables" in expected[0], "stego_2_tables" in expected[0]) == (
        decode == "dct",
        False,
    )
    theirs = (
        map(rkt.unpair, rkt.load(split, 4, num_workers=1, **options)),
        rktf.load(split, 4, **options).map(rktf.unpair),
    )
    for batch, *others in zip(expected, *theirs, strict=True):
        ours = rk.unpair(batch)
        assert np.array_equal(ours["image"][1::2], batch["stego"]) and others[0]["name"] == list(
            ours["name"]
        )
        for other in others:
            assert other.keys() == ours.keys()
            assert all(np.array_equal(other[key], ours[key]) for key in ours.keys() - {"name"})
    if decode == "dct":
        changed = [np.count_nonzero(b["cover"] != b["stego"], (1, 2, 3)) for b in expected]
        assert set(np.concatenate(changed)) == {72, 288}
        x = next(iter(rkt.load(split, 4, decode="dct", x=["cover", "cover_tables"])))
        assert x["cover_tables"].shape == (4, 8, 8, 3)


def by_definition(covers, stegos):
    """The area right of the curve, in thin strips by detection rate. Those under 0.4 count twice."""
    levels = sorted({*covers, *stegos}, reverse=True)
    alarms, detections = (
        [0, *((np.array(s) >= t).mean() for t in levels)] for s in (covers, stegos)
    )
    strips = (np.arange(50_000) + 0.5) / 50_000
    weighted = np.average(
        1 - np.interp(strips, detections, alarms), weights=np.where(strips < 0.4, 2, 1)
    )
    misses = min(1 - d for a, d in zip(alarms, detections, strict=True) if a <= 0.05)
    auc = (np.sign(np.subtract.outer(stegos, covers)).mean() + 1) / 2
    error = min((a + 1 - d) / 2 for a, d in zip(alarms, detections, strict=True))
    figures = {
        "weighted_auc": weighted,
        "misses_at_5_percent": misses,
        "auc": auc,
        "detection_error": error,
    }
    return pytest.approx(figures, abs=1e-4)


@given(*[st.lists(st.integers(0, 12), min_size=1, max_size=45)] * 3)
def test_the_scores_follow_their_definitions(covers, a, b):
    truth = np.repeat([0, 1, 2], [*map(len, (covers, a, b))])
    found = detection.scores(np.array(covers + a + b), truth, ["cover", "a", "b"])
    assert found.pop("versions") == {"a": by_definition(covers, a), "b": by_definition(covers, b)}
    assert found == by_definition(covers, a + b)


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_detector_on_unrounded_values_is_scored_and_used(pairs, cli):
    assert cli("train", "pairs", "--decode", "ycbcr", "-o", "first", "--max-steps", 20)[0] == 0
    words = (
        "train",
        "pairs",
        "--decode",
        "ycbcr",
        "--init",
        "first/model.keras",
        "--learning-rate",
        0,
    )
    assert cli(*words, "-o", "second", "--max-steps", 1, "--seed", 1)[0] == 0
    first, second = (keras.saving.load_model(f"{run}/model.keras") for run in ("first", "second"))
    assert all(map(np.array_equal, first.trainable_weights, second.trainable_weights))

    scores = json.loads(cli("evaluate", "first", "--json")[1])
    assert Image.open(scores["roc"]).close() is None and "UERD" in cli("evaluate", "first")[1]
    assert cli("predict", "first", "-o", "a.csv")[0] == 0
    rows, split = read("a.csv"), rk.open("pairs")["eval"]
    assert [(int(r["row"]), r["name"], r["label"]) for r in rows] == [
        (n, name, label)
        for n, name in enumerate(split["name"])
        for label in ("cover", "JMiPOD", "UERD")
    ]
    images = rk.unpair(next(iter(rk.Loader(split, 10, decode="ycbcr"))))["image"]
    assert np.allclose([float(r["score_UERD"]) for r in rows], first(images)[:, 2], atol=1e-4)
    assert np.mean([r["label"] == r["predicted"] for r in rows]) == scores["accuracy"]
    of = {
        name: [float(r["suspicion"]) for r in rows if r["label"] == name]
        for name in scores["classes"]
    }
    assert scores["versions"] == {
        name: by_definition(of["cover"], of[name]) for name in ("JMiPOD", "UERD")
    }

    cli("convert", "images", "alaska/Test", "--split", "test=1", "--no-shuffle", "-o", "unknown")
    Path("pairs").rename("gone")
    assert cli("predict", "first", "--dataset", "unknown", "-o", "b.csv")[0] == 0
    assert [(row["name"], "label" in row) for row in read("b.csv")] == [
        ("'=1+1.jpg", False),
        ("b.jpg", False),
    ]
    cli("convert", "images", "alaska/Test", "--crop", 16, "-o", "small")
    status, _, errors = cli("predict", "first", "--dataset", "small", "-o", "c.csv")
    assert status == 1 and "'image' is uint8[16,16,3]" in errors and not [*Path().glob("c.csv*")]


@pytest.mark.slow
def test_predictions_of_classes_numbers_and_bitmaps(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).random((1500, 2))
    arrays = {
        "x": x,
        "kind": np.where(x[:, 0] > 0.5, "=a", "b"),
        "size": x.sum(1),
        "grid": x[:, [0, 1, 0]] > 0.5,
    }
    source = rk.sources.Arrays(arrays, label="kind", bits="grid")
    rk.convert({"train": source, "test": {"x": x[:3]}}, "data", shuffle=False)
    for y, metric in ("kind", "accuracy"), ("size", "mse"), ("grid", "iou"):
        assert cli("train", "data", "--x", "x", "--y", y, "-o", y, "--max-steps", 30)[0] == 0
        scores = json.loads(cli("evaluate", y, "--json")[1])
        assert cli("predict", y, "--split", "train", "-o", "a.npz")[0] == 0
        with np.load("a.npz") as found:
            label, predicted = found["label"], found["predicted"]
            assert np.array_equal(label, arrays[y]) and found["row"].tolist() == list(range(1500))
        own = (
            (label == predicted).mean()
            if y == "kind"
            else np.square(label - predicted).mean()
            if y == "size"
            else (label & predicted).sum() / (label | predicted).sum()
        )
        assert own == pytest.approx(scores[metric], rel=1e-4)
        status, _, errors = cli("predict", y, "-o", f"{y}.csv")
        assert "Bitmaps need .npz" in errors if y == "grid" else status == 0
    assert [(row["label"], row["predicted"] in ("'=a", "b")) for row in read("kind.csv")] == [
        ("", True)
    ] * 3
    assert [*read("size.csv")[0]] == ["row", "label", "predicted"]
    errors = cli(
        "train", "data", "--x", "x", "--y", "size", "--init", "kind/model.keras", "-o", "no"
    )[2]
    assert "does not fit this model (it has weights of (" in errors


@pytest.mark.slow
def test_predictions_carry_names_as_they_were_given(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    rk.convert({"x": np.arange(20.0), "label": np.arange(20.0)}, "data")
    assert cli("train", "data", "-o", "run", "--max-steps", 1)[0] == 0
    for names, right in (
        (pd.Categorical(["zoe", "al", "9"]), ["zoe", "al", "9"]),
        (pd.Categorical(["7", None, "3"]), ["7", "", "3"]),
        (pd.array([2**60 + 1, None, 3], "Int64"), [str(2**60 + 1), "", "3"]),
    ):
        table = pd.DataFrame({"x": np.arange(3.0), "name": names})
        rk.convert({"test": table}, "new", shuffle=False, overwrite=True)
        assert cli("predict", "run", "--dataset", "new", "-o", "a.csv")[0] == 0
        assert [row["name"] for row in read("a.csv")] == right


@pytest.mark.slow
def test_gaps_in_a_table_neither_stop_training_nor_spoil_predictions(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(
        "x,y\n" + "".join(f"{n}.5,{n * 1.5 if n % 9 else ''}\n" for n in range(40))
    )
    Path("b.csv").write_text("Id,x\n7,3\n8,\n")
    cli("convert", "csv", "a.csv", "--split", "train=1", "-o", "a")
    cli(
        "convert",
        "csv",
        "b.csv",
        "--rename",
        "Id=name",
        "--split",
        "test=1",
        "--no-shuffle",
        "-o",
        "b",
    )
    summary = json.loads(cli("train", "a", "-o", "run", "--max-steps", 3, "--json")[1])
    assert summary["scores"]["train"]["records"] == 35
    assert cli("predict", "run", "--dataset", "b", "-o", "b-out.csv")[0] == 0
    assert [(row["name"], float(row["predicted"]) > 0) for row in read("b-out.csv")] == [
        ("7", True),
        ("8", True),
    ]
    assert "recordkit predict" in cli("evaluate", "run", "--dataset", "b")[2]
