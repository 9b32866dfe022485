"""Class fields as a model's inputs."""

import csv

import numpy as np
import pytest

import recordkit as rk
from recordkit.cli import main
from recordkit.train.problem import Problem, find_problem

pytestmark = pytest.mark.slow


def run(*words):
    try:
        main([*map(str, words)])
    except SystemExit as stop:
        return stop.code or 0
    return 0


def test_a_category_is_learned_from_and_matched_by_name(tmp_path, capsys):
    rows = [f"c{n % 8},{'yes' if n % 2 else 'no'}\n" for n in range(400)]
    (table := tmp_path / "a.csv").write_text("shop,sold\n" + "".join(rows))
    data, folder, answers = tmp_path / "data", tmp_path / "run", tmp_path / "answers.csv"
    assert not run(
        "convert", "csv", table, "--label", "sold", "--column", "shop:category", "-o", data
    )
    assert not run("train", data, "-o", folder, "--max-steps", 150)
    assert not run("evaluate", folder)
    for number, shops in enumerate((["c7", "c2", "c5"], ["c2", "c9"])):
        classes = {"shop": shops[::-1]} if not number else None
        other = tmp_path / f"other{number}"
        rk.convert({"shop": np.array(shops)}, other, split="test=1", shuffle=False, classes=classes)
    assert not run("predict", folder, "--dataset", tmp_path / "other0", "-o", answers)
    found = [row["predicted"] for row in csv.DictReader(answers.read_text().splitlines())]
    assert found == ["yes", "no", "yes"]
    assert run("predict", folder, "--dataset", tmp_path / "other1", "-o", tmp_path / "none.csv")
    assert "has the 'shop' 'c9'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("count", "is_old", "width"), [(5, False, 6), (1001, False, 33), (5, True, 2)]
)
def test_how_wide_a_class_input_is(tmp_path, count, is_old, width):
    from recordkit.train.models import make_recipe

    columns = {"shop": np.arange(4), "x": np.arange(4.0), "label": np.arange(4) % 2}
    dataset = rk.convert(columns, tmp_path, classes={"shop": range(count)})
    saved = find_problem(dataset, None, None, "label").to_json()
    problem = Problem.from_json({k: v for k, v in saved.items() if not is_old or k != "one_hot"})
    model = make_recipe("mlp", problem, dataset["train"], 0).model
    assert model.layers[-3].kernel.shape[0] == width
