"""`recordkit train`."""

import logging
from contextlib import suppress
from typing import Any

import click

from recordkit.account import left_out, total
from recordkit.cli.printing import (
    device_option,
    echo_json,
    json_option,
    quiet_tensorflow,
    quoted,
    score_table,
)
from recordkit.dataset.opening import open_dataset
from recordkit.errors import HOW_TO_RESUME, OptionError, RecordkitError
from recordkit.storage.local import exclusive
from recordkit.storage.paths import local_path
from recordkit.text import printable
from recordkit.train.folder import RunFolder
from recordkit.train.settings import as_trained_on, settle

log = logging.getLogger("recordkit")

_MOST_NAMES = 30
_COUNT = click.IntRange(1, 2**31 - 1)


@click.command()
@click.argument("dataset")
@click.option("-o", "--output", required=True, metavar="RUN", help="The folder to write.")
@click.option("--model", metavar="NAME", help="mlp, regressor, xunet, grid or FILE.py:FUNCTION.")
@click.option("--x", multiple=True, metavar="FIELD,...", help="The inputs. [default: all numbers]")
@click.option("--y", metavar="FIELD", help="What to predict. [default: the label]")
@click.option("--batch-size", type=_COUNT, metavar="N", help="Examples in a step. A pair is two.")
@click.option("--learning-rate", type=click.FloatRange(0), metavar="RATE")
@click.option(
    "--shuffle",
    type=click.Choice(["exact", "stream"]),
    help="stream is for data in a store, or larger than memory. [default: exact]",
)
@click.option(
    "--decode",
    type=click.Choice(["pixels", "ycbcr"]),
    help="ycbcr reads JPEG files without rounding.",
)
@click.option("--init", metavar="MODEL.keras", help="Start from the weights of a saved model.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="For the weights and the order.")
@click.option("--max-steps", type=_COUNT, metavar="N", help="Stop after N steps.")
@click.option("--epochs", type=_COUNT, metavar="N", help="Stop after N passes over train.")
@click.option("--eval-every", type=_COUNT, metavar="N", help="Evaluate and save every N steps.")
@click.option("--patience", type=_COUNT, metavar="N", help="Stop N steps after the best result.")
@click.option("--min-steps", type=click.IntRange(0), metavar="N", help="Never stop early before N.")
@click.option("--monitor", metavar="METRIC", help="What is best: loss, or accuracy, mse or iou.")
@click.option("--keep", type=_COUNT, metavar="N", help="Keep the N best models. [default: 1]")
@device_option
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
        else:
            data = as_trained_on(data, saved)
        settings, problem = settle(data, options | {"x": inputs or None}, saved)
        if settings.init and not saved:
            with suppress(RecordkitError):
                first = RunFolder(local_path(settings.init).parent).settings()
                if first and first.decode != settings.decode:
                    log.warning(
                        f"{settings.init} was trained with --decode {first.decode}, and this run is not."
                    )
        if not as_json:
            _tell_left_out(problem.left_out)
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
    click.echo(f"{summary['model']} stopped at step {summary['steps']:,}: {summary['stopped']}.")
    click.echo(f"The best model is from step {summary['best_step']:,}.")
    click.echo(score_table(problem.metric, summary["scores"].values()))
    if (share := summary["input_wait_share"]) is not None:
        rate = summary["records_per_second"]
        click.echo(
            f"{rate:,.{2 if rate < 10 else 0}f} records a second on the {summary['device'].upper()}, "
            f"with {share:.1%} of the time spent waiting for input."
        )
    if summary["bottleneck"]:
        advice = "" if summary["bottleneck"] == "model" else f" {summary['advice']}"
        click.echo(summary["finding"] + advice)
    click.echo(f"Wrote {quoted(folder.model)}. Next: recordkit evaluate {quoted(output)}")


def _tell_left_out(reasons: dict[str, str]) -> None:
    account = total(left_out("column", f"({why})", [name]) for name, why in reasons.items())
    for line in account.notes(_MOST_NAMES):
        click.echo(printable(line))
