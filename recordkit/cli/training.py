"""`recordkit train` and `recordkit evaluate`."""

from typing import Any

import click

from recordkit.cli.output import echo_json, json_option, quiet_tensorflow, quoted
from recordkit.dataset.dataset import main_split
from recordkit.dataset.opening import open_dataset
from recordkit.errors import HOW_TO_RESUME, InputError, OptionError
from recordkit.format.manifest import MANIFEST
from recordkit.storage.local import exclusive
from recordkit.storage.paths import local_path, location
from recordkit.text import table
from recordkit.train.folder import RunFolder
from recordkit.train.problem import eval_split
from recordkit.train.settings import settle

_COUNT = click.IntRange(1, 2**31 - 1)
_MOST_CLASSES_SHOWN = 30
_device_option = click.option(
    "--device", type=click.Choice(["cpu", "gpu"]), help="[default: a GPU if there is one]"
)


@click.command()
@click.argument("dataset")
@click.option("-o", "--output", required=True, metavar="RUN", help="The folder to write.")
@click.option("--model", metavar="NAME", help="mlp, regressor, xunet, grid or FILE.py:FUNCTION.")
@click.option("--x", multiple=True, metavar="FIELD,...", help="The inputs. [default: all numbers]")
@click.option("--y", metavar="FIELD", help="What to predict. [default: the label]")
@click.option("--batch-size", type=_COUNT, metavar="N", help="Examples in a step. A pair is two.")
@click.option("--learning-rate", type=click.FloatRange(0), metavar="RATE")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="For the weights and the order.")
@click.option("--max-steps", type=_COUNT, metavar="N", help="Stop after N steps.")
@click.option("--epochs", type=_COUNT, metavar="N", help="Stop after N passes over train.")
@click.option("--eval-every", type=_COUNT, metavar="N", help="Evaluate and save every N steps.")
@click.option("--patience", type=_COUNT, metavar="N", help="Stop N steps after the best result.")
@click.option("--min-steps", type=click.IntRange(0), metavar="N", help="Never stop early before N.")
@click.option("--monitor", metavar="METRIC", help="What is best: loss, or accuracy, mse or iou.")
@click.option("--keep", type=_COUNT, metavar="N", help="Keep the N best models. [default: 1]")
@_device_option
@click.option("--resume", is_flag=True, help="Go on from RUN's checkpoint, with its settings.")
@click.option("--overwrite", is_flag=True, help="Replace the run in RUN.")
@json_option
def train(
    dataset: str,
    output: str,
    x: tuple[str, ...],
    device: str | None,
    resume: bool,
    overwrite: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Train a model, and report its quality and the input's speed.

    The schema picks the model, and the model picks the defaults of the other options.
    """
    if resume and overwrite:
        raise OptionError("Give --resume or --overwrite, not both.")
    data, folder = open_dataset(dataset), RunFolder(local_path(output))
    inputs = [n for given in x for n in ([given] if given in data.schema else given.split(","))]
    with exclusive(folder.path, "run"):
        saved = folder.settings() if resume else None
        if saved is None:
            folder.check_free(overwrite)
        settings, problem = settle(data, options | {"x": inputs or None}, saved)
        try:
            with quiet_tensorflow():
                from recordkit.train import training

                summary = training.train(data, problem, settings, folder, bool(saved), device)
        except KeyboardInterrupt:
            click.echo(f"\n{HOW_TO_RESUME}", err=True)
            raise
    if as_json:
        echo_json(summary)
        return
    click.echo(_describe_run(summary))
    click.echo(f"Wrote {quoted(folder.model)}. Next: recordkit evaluate {quoted(output)}")


def _figure(metric: str, value: float) -> str:
    return f"{value:.2%}" if metric == "accuracy" else f"{value:.4g}"


def _score_table(metric: str, scores: list[dict[str, Any]]) -> str:
    rows = [
        [
            s["split"],
            f"{s['records']:,}",
            _figure(metric, s[metric]),
            _figure(metric, s["baseline"]),
        ]
        for s in scores
    ]
    return table([["split", "records", metric, "constant guess"], *rows])


def _describe_run(summary: dict[str, Any]) -> str:
    lines = [
        f"{summary['model']} stopped at step {summary['steps']:,}: {summary['stopped']}.",
        f"The best model is from step {summary['best_step']:,}.",
        _score_table(summary["metric"], list(summary["scores"].values())),
    ]
    if (share := summary["input_wait_share"]) is not None:
        lines.append(
            f"{summary['records_per_second']:,.0f} records a second on the {summary['device'].upper()}, "
            f"with {share:.1%} of the time spent waiting for input: "
            f"the {'input' if share > 0.5 else 'model'} is the slow part."
        )
    return "\n".join(lines)


@click.command()
@click.argument("run")
@click.option("--split", metavar="NAME", help="[default: test, or else eval]")
@click.option("--dataset", metavar="PATH", help="Where the dataset is now, if it was moved.")
@_device_option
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
    data = open_dataset(dataset or saved.dataset)
    settings, problem = settle(data, {}, saved)
    records = data[split] if split else data.get("test") or eval_split(data) or main_split(data)
    with quiet_tensorflow():
        from recordkit.train import training

        scores = training.evaluate(data, records, problem, settings, folder, device)
    if as_json:
        echo_json(scores)
        return
    click.echo(_score_table(problem.metric, [scores]))
    if "auc" in scores:
        click.echo(f"Detection error {scores['detection_error']:.4f}, AUC {scores['auc']:.4f}.")
    if 0 < len(problem.classes) <= _MOST_CLASSES_SHOWN:
        counts = zip(problem.classes, scores["confusion"], strict=True)
        rows = [[name, *(f"{count:,}" for count in row)] for name, row in counts]
        click.echo("\n" + table([["true \\ predicted", *problem.classes], *rows]))


COMMANDS = (train, evaluate)
