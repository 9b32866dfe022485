"""`recordkit evaluate`."""

import click

from recordkit.cli.printing import (
    device_option,
    echo_json,
    json_option,
    quiet_tensorflow,
    score_table,
)
from recordkit.dataset.dataset import main_split
from recordkit.dataset.opening import open_dataset
from recordkit.errors import InputError
from recordkit.format.manifest import MANIFEST
from recordkit.storage.paths import local_path, location
from recordkit.text import table
from recordkit.train.folder import RunFolder
from recordkit.train.problem import eval_split
from recordkit.train.settings import as_trained_on, settle

_MOST_CLASSES_SHOWN = 30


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
    folder = RunFolder(local_path(run))
    if (saved := folder.settings()) is None:
        raise InputError(f"{run} is not a run. Give a folder that `recordkit train` wrote.")
    if (
        dataset is None
        and not (location(saved.dataset) / MANIFEST).exists()
        and not location(saved.dataset).exists()
    ):
        raise InputError(
            f"The dataset is no longer at {saved.dataset}. Give its place with --dataset."
        )
    data = as_trained_on(open_dataset(dataset or saved.dataset), saved)
    settings, problem = settle(data, {}, saved)
    records = data[split] if split else data.get("test") or eval_split(data) or main_split(data)
    with quiet_tensorflow():
        from recordkit.train import training

        scores = training.evaluate(data, records, problem, settings, folder, device)
    if as_json:
        echo_json(scores)
        return
    click.echo(score_table(problem.metric, [scores]))
    if "auc" in scores:
        click.echo(f"Detection error {scores['detection_error']:.4f}, AUC {scores['auc']:.4f}.")
    if 0 < len(problem.classes) <= _MOST_CLASSES_SHOWN:
        counts = zip(problem.classes, scores["confusion"], strict=True)
        rows = [[name, *(f"{count:,}" for count in row)] for name, row in counts]
        click.echo("\n" + table([["true \\ predicted", *problem.classes], *rows]))
