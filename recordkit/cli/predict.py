"""`recordkit predict`."""

from contextlib import suppress

import click

from recordkit.cli.printing import device_option, quiet_tensorflow, quoted
from recordkit.cli.runs import open_run, splits_to_score, training_data
from recordkit.dataset.opening import open_dataset
from recordkit.errors import InputError, OptionError
from recordkit.storage.medium import medium_of
from recordkit.storage.output import Output
from recordkit.storage.paths import location
from recordkit.text import plural
from recordkit.train.prediction_files import write_csv, write_npz
from recordkit.train.settings import settle


@click.command()
@click.argument("run")
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The .csv or .npz file to write."
)
@click.option("--dataset", metavar="PATH", help="Any with the model's inputs. [default: the run's]")
@click.option("--split", metavar="NAME", help="[default: test, or else eval]")
@device_option
def predict(
    run: str, output: str, dataset: str | None, split: str | None, device: str | None
) -> None:
    """Write a run's answer for each example of a split, in stored order. It needs no labels."""
    (folder, saved), file = open_run(run), location(output)
    data = open_dataset(dataset) if dataset else training_data(saved)
    if not (problem := folder.problem()):
        own = data
        with suppress(InputError):  # If it has gone, --dataset may be its new place.
            own = training_data(saved)
        problem = settle(own, {}, saved)[1]
    write = {"csv": write_csv, "npz": write_npz}.get(file.name.rpartition(".")[2].lower())
    if not write or (problem.task == "bitmap" and write is write_csv):
        raise OptionError(f"{output}: name a .csv or an .npz file. Bitmaps need .npz.")
    records, *_ = splits_to_score(data, split)
    if medium_of(file).can_rename:
        file.parent.mkdir(parents=True, exist_ok=True)
    with quiet_tensorflow():
        from recordkit.train import predicting, training

        with training.saved_model(problem, saved, folder, device) as objective, Output(file) as out:
            count = write(out, predicting.predictions(objective, records), problem.classes)
            out.publish()
    click.echo(f"Wrote {plural(count, 'prediction')} for {records.name} to {quoted(output)}.")
    if dataset and "features" in problem.x:
        click.echo(
            "The order of --features is not stored. Check that it was the same for both datasets."
        )
    if not split and sum(map(len, data.values())) > len(records) and dataset:
        others = ", ".join(name for name in data if name != records.name)
        click.echo(
            f"The dataset also has {others}. Choose with --split, or convert with --split test=1."
        )
