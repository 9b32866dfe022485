"""`recordkit evaluate`."""

import click

from recordkit.cli.printing import (
    device_option,
    echo_json,
    json_option,
    quiet_tensorflow,
    quoted,
    score_table,
)
from recordkit.cli.runs import open_run, splits_to_score, training_data
from recordkit.dataset.split import view_of
from recordkit.errors import InputError
from recordkit.text import table
from recordkit.train.problem import train_split
from recordkit.train.settings import settle

_MOST_CLASSES_SHOWN = 30
_DETECTION = {
    "detection_error": "detection error",
    "auc": "AUC",
    "weighted_auc": "weighted AUC",
    "misses_at_5_percent": "misses at 5% false alarms",
}


@click.command()
@click.argument("run")
@click.option("--split", metavar="NAME", help="[default: test, or else eval]")
@click.option("--dataset", metavar="PATH", help="Where the dataset is now, if it was moved.")
@device_option
@json_option
def evaluate(
    run: str, split: str | None, dataset: str | None, device: str | None, as_json: bool
) -> None:
    """Score a run's best model on every record of a split."""
    folder, saved = open_run(run)
    data = training_data(saved, dataset)
    if dataset and saved.records not in (view_of(part).identity for part in data.values()):
        raise InputError(
            f"The run was begun on other records than those of {dataset}, and --dataset is for data "
            "that has moved. For the model's answers on other data, use `recordkit predict`."
        )
    (settings, problem), splits = settle(data, {}, saved), splits_to_score(data, split)
    with quiet_tensorflow():
        from recordkit.train import training

        with training.saved_model(problem, settings, folder, device) as objective:
            scores = training.evaluate(objective, train_split(data), splits, folder)
    if as_json:
        echo_json(scores)
        return
    click.echo(score_table(problem.metric, [scores]))
    if "auc" in scores:
        each = {"all": scores, **scores["versions"]} if problem.classes[2:] else scores["versions"]
        rows = [[name, *(f"{own[key]:.4f}" for key in _DETECTION)] for name, own in each.items()]
        click.echo("\n" + table([["stego", *_DETECTION.values()], *rows]))
    if 0 < len(problem.classes) <= _MOST_CLASSES_SHOWN:
        counts = zip(problem.classes, scores["confusion"], strict=True)
        rows = [[name, *(f"{count:,}" for count in row)] for name, row in counts]
        click.echo("\n" + table([["true \\ predicted", *problem.classes], *rows]))
    if "roc" in scores:
        click.echo(f"Drew the ROC curve in {quoted(scores['roc'])}.")
