import csv
import json
import signal
import subprocess
import sys
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import recordkit as rk
from recordkit.demo import data
from recordkit.train.models import make_recipe
from recordkit.train.objective import try_model, turn_pairs
from recordkit.train.problem import find_problem
from tests.oracles import every_kind, everything, flip, run_python

DROPOUT = """
import keras

def build(schema):
    layers = keras.layers
    return keras.Sequential([
        layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(16), layers.BatchNormalization(),
        layers.Dropout(0.5), layers.Dense(len(schema["label"].classes)),
    ])
"""


@pytest.fixture
def digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.write_digits(tmp_path / "raw", 2000, 1111)
    return rk.convert(rk.sources.Mnist("raw"), "digits")


@pytest.fixture
def train(cli):
    def run(arguments):
        code, printed, errors = cli("train", "--json", *arguments.split())
        assert code == 0, errors
        return json.loads(printed)

    return run


def history(run):
    with open(f"{run}/metrics.csv") as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def checkpoint(run):
    with np.load(f"{run}/checkpoint.npz") as saved:
        return {name: saved[name].tobytes() for name in saved if name != "progress"}


@pytest.mark.slow
def test_mlp_learns_and_its_model_takes_stored_values_with_keras_alone(
    digits, train, cli, tmp_path
):
    summary = train("digits -o run --max-steps 900 --eval-every 200 --keep 2")
    assert (
        summary["scores"]["test"]["accuracy"] > 0.9 > 0.15 > summary["scores"]["test"]["baseline"]
    )
    assert 0 < summary["input_wait_share"] < 1
    ranked = sorted(history("run"), key=lambda row: (-row["eval_accuracy"], row["eval_loss"]))
    assert sorted(row["step"] for row in ranked) == [200, 400, 600, 800, 900]
    assert summary["best_step"] == ranked[0]["step"]
    kept = {int(path.stem[5:]) for path in (tmp_path / "run/best").iterdir()}
    assert kept == {row["step"] for row in ranked[:2]}
    assert (tmp_path / "run/curves.png").read_bytes().startswith(b"\x89PNG")

    np.savez("test.npz", **everything(digits["test"]))
    script = """
import keras, numpy as np
test, confusion = np.load("test.npz"), np.zeros((10, 10), int)
answers = keras.models.load_model("run/model.keras").predict(test["image"], verbose=0).argmax(1)
np.add.at(confusion, (test["label"], answers), 1)
print(confusion.tolist())
"""
    scores = json.loads(cli("evaluate", "run", "--json")[1])
    assert scores["confusion"] == json.loads(run_python("-c", script))
    assert scores["accuracy"] == np.trace(scores["confusion"]) / 1111


@pytest.mark.slow
@pytest.mark.parametrize(("min_steps", "stop"), [(0, 40), (75, 80)])
def test_a_model_that_never_improves_stops_at_the_right_step(digits, train, min_steps, stop):
    summary = train(
        f"digits -o run --learning-rate 0 --eval-every 10 --patience 30 --min-steps {min_steps}"
    )
    assert (summary["steps"], summary["best_step"]) == (stop, 10)
    assert "has not improved since step 10" in summary["stopped"]


@pytest.mark.slow
def test_the_regressor_stops_500_steps_after_its_best(tmp_path, train, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(300, 9))
    dataset = rk.convert({"x": x[:, :8] * 1e3 + 1e5, "y": 50 + 9 * x[:, 0] + 3 * x[:, 8]}, "noisy")
    summary = train("noisy -o run")
    errors = {row["step"]: row["eval_mse"] for row in history("run")}
    best_by = {step: min((s for s in errors if s <= step), key=errors.get) for step in errors}
    assert (
        summary["steps"] == next(s for s in errors if s >= 1000 and s - best_by[s] >= 500) < 10_000
    )
    batch, scores = everything(dataset["eval"]), summary["scores"]["eval"]
    answers = keras.models.load_model("run/model.keras").predict(batch["x"], verbose=0)[:, 0]
    assert scores["mse"] == pytest.approx(np.mean((answers - batch["y"]) ** 2), rel=1e-3)
    assert scores["mse"] == pytest.approx(min(errors.values()))
    assert scores["mse"] < scores["baseline"] / 2


@pytest.mark.slow
def test_a_stopped_run_resumes_to_identical_weights_with_dropout(digits, tmp_path):
    """It is killed, resumed, interrupted, and resumed again."""
    (tmp_path / "mine.py").write_text(DROPOUT)
    command = "-m recordkit train digits --model mine.py:build --max-steps 2500 --eval-every 170 -o"
    run_python(*command.split(), "whole")
    resume, metrics = (
        ["-m", "recordkit", "train", "digits", "-o", "cut", "--resume"],
        tmp_path / "cut/metrics.csv",
    )
    for how, words in (signal.SIGKILL, [*command.split(), "cut"]), (signal.SIGINT, resume):
        before = metrics.stat().st_size if metrics.exists() else 0
        with subprocess.Popen([sys.executable, *words], stderr=subprocess.PIPE) as process:
            while (
                not (metrics.exists() and metrics.stat().st_size > before)
                and process.poll() is None
            ):
                time.sleep(0.01)
            process.send_signal(how)
            errors = process.communicate()[1].decode()
        assert process.returncode == (130 if how == signal.SIGINT else -how)
        assert history("cut")[-1]["step"] < 2500
    assert "\nRun the same command with --resume" in errors
    run_python(*resume)
    assert checkpoint("cut") == checkpoint("whole")
    assert history("cut") == history("whole")


@pytest.mark.slow
def test_xunet_detects_embedding_and_resumes_exactly(tmp_path, train, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.write_pairs(tmp_path, {"unused": 300}, 24)
    rk.convert(rk.sources.Stego("cover", "stego"), "pairs")
    scores = train("pairs -o whole --max-steps 200 --eval-every 100")["scores"]["eval"]
    assert (scores["records"], scores["baseline"], np.sum(scores["confusion"])) == (30, 0.5, 60)
    assert min(scores["accuracy"], scores["auc"], 1 - scores["detection_error"]) > 0.9
    train("pairs -o cut --max-steps 100 --eval-every 100")
    train("pairs -o cut --max-steps 200 --resume")
    assert checkpoint("cut") == checkpoint("whole")


def test_both_images_of_a_pair_get_the_same_turn():
    cover = np.tile(np.arange(9, dtype="u1").reshape(1, 3, 3, 1), (200, 1, 1, 1))
    batch = {"cover": keras.ops.array(cover), "stego": keras.ops.array(cover + 1)}
    turned = turn_pairs(batch, ("cover", "stego"), [0, 0])
    assert np.array_equal(turned["stego"], turned["cover"] + 1)
    assert len(np.unique(turned["cover"], axis=0)) == 8


@pytest.mark.slow
def test_grid_beats_the_mean_shape_and_its_iou_is_numpys(tmp_path, train, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = rk.sources.Binary(
        "raw.bin", layout=data.write_shapes(tmp_path / "raw.bin", 1000, 19, 0)
    )
    batch = everything(rk.convert(source, "shapes")["eval"])
    scores = train("shapes -o run --max-steps 200")["scores"]["eval"]
    answers = keras.models.load_model("run/model.keras").predict(batch["features"], verbose=0) > 0.5
    truth = batch["label"] > 0
    assert scores["iou"] == pytest.approx(
        (answers & truth).sum() / (answers | truth).sum(), rel=1e-3
    )
    assert scores["iou"] > 1.5 * scores["baseline"]


@pytest.mark.slow
def test_several_inputs_and_missing_labels(tmp_path, train, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    held_out = everything(rk.convert(every_kind(200), "mixed")["eval"])
    scores = train("mixed -o run --max-steps 20")["scores"]["eval"]
    assert scores["records"] == held_out["__has_kind__"].sum() < 20
    assert json.loads(cli("evaluate", "run", "--json")[1])["confusion"] == scores["confusion"]


@pytest.mark.slow
def test_what_cannot_go_on_ends_in_a_message(digits, cli, train, tmp_path):
    (tmp_path / "mine.py").write_text(DROPOUT + "\ndef broken(schema):\n    return 1 / 0\n")
    train("digits -o run --max-steps 2")
    for arguments, code, cause in [
        ("-o run", 2, "--resume"),
        ("-o raw", 2, "other files"),
        ("-o run --resume --seed 1", 2, "begun with --seed"),
        ("-o new --model grid", 2, "mlp or regressor"),
        ("-o new --model resnet", 2, "FILE.py:FUNCTION"),
        ("-o new --y nope", 2, "image, label"),
        ("-o new --monitor iou", 2, "accuracy"),
        ("-o new --model mine.py:broken", 1, "mine.py, line 12: ZeroDivisionError"),
        ("-o nan --learning-rate 1e30", 1, "not finite at step"),
    ]:
        found, _, errors = cli("train", "digits", *arguments.split())
        assert (found, cause in errors) == (code, True), errors
    flip(digits["train"].files[0], 900)
    assert "train-00000-of-00001.tfrecord: record 1" in cli("train", "digits", "-o", "new")[2]


def test_a_large_grid_has_the_loss_and_gradients_of_stock_keras(tmp_path):
    layout = data.write_shapes(tmp_path / "shapes.bin", 6, 48, 0)
    dataset = rk.convert(
        rk.sources.Binary(tmp_path / "shapes.bin", layout=layout), tmp_path / "out"
    )
    split, problem = dataset["train"], find_problem(dataset, "grid", None, None)
    recipe = make_recipe("grid", problem, split, 0)
    (packed,), (plain,) = (rk.Loader(split, 5, unpack=unpack) for unpack in (False, True))
    with tf.GradientTape(persistent=True) as tape:
        batch = {name: tf.constant(column) for name, column in packed.items()}
        ours = try_model(problem, recipe.model, split).loss_by_example(recipe.halves, batch)
        stock = keras.losses.BinaryCrossentropy()(plain["label"], recipe.model(plain["features"]))
    assert float(ours) == pytest.approx(float(stock), rel=1e-4)
    weights = recipe.model.trainable_variables
    for a, b in zip(tape.gradient(ours, weights), tape.gradient(stock, weights), strict=True):
        assert np.abs(a - b).max() < 1e-3 * np.abs(b).max()


@pytest.mark.parametrize(
    ("model", "y"), [("mlp", "label"), ("regressor", "label"), ("grid", "shape")]
)
def test_each_model_says_why_it_leaves_columns_out(tmp_path, model, y):
    schema = rk.Schema.parse("a:float32,b:float32,word:string,ids:int64[?],label:int64")
    schema = {**schema, "shape": rk.Field("bits", (8,))}
    record = {"a": 1, "b": 2, "word": "x", "ids": [1], "label": 1, "shape": np.ones(8, bool)}
    dataset = rk.convert(
        rk.sources.Records([record], schema=schema), tmp_path / "d", split="train=1"
    )
    assert find_problem(dataset, model, ["a"], y).left_out == {
        "b": "not named in --x",
        "word": "the trainer takes real numbers, not text",
        "ids": "the trainer takes no lists whose length varies",
        "shape" if y == "label" else "label": "not named in --x",
    }


def test_a_model_of_pairs_says_that_it_takes_only_the_images(tmp_path):
    image = np.zeros((8, 8), np.uint8)
    source = rk.sources.Records([{"cover": image, "stego": image, "quality": 75}])
    problem = find_problem(rk.convert(source, tmp_path / "d", split="train=1"), "xunet", None, None)
    assert problem.left_out == {"quality": "a model of pairs takes only the images"}


@pytest.mark.slow
def test_train_prints_the_columns_that_it_leaves_out(tmp_path, monkeypatch, cli, train):
    monkeypatch.chdir(tmp_path)
    rk.convert(rk.sources.Records({"colour": "red", "x": n, "y": n / 2} for n in range(40)), "d")
    _, printed, _ = cli("train", "d", "-o", "run", "--max-steps", "1")
    assert "Left out 1 column (the trainer takes real numbers, not text): colour." in printed
    assert [*train("d -o run --resume --max-steps 2")["left_out"]] == ["colour"]
