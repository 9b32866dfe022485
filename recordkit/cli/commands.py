"""The list of commands. Each is imported only when it is run, so that `--help` answers at once."""

from importlib import import_module

import click

from recordkit.collector import collector_paused

# The function NAME in cli/NAME.py, and its line in the help.
COMMANDS = {
    "bench": "Measure how fast a dataset is read.",
    "build": "Run the conversions in a file, each as with --if-changed.",
    "convert": "Convert a source to sharded TFRecords.",
    "demo": "Generate digits, pairs and bitmaps; convert, train and report.",
    "evaluate": "Score a run's best model on every record of a split.",
    "export": "Write each split as a Parquet file.",
    "head": "Show the first records.",
    "info": "Show the fields and the splits.",
    "predict": "Write a run's answer for each example of a split.",
    "repair": "Save every intact record, and list what was lost.",
    "report": "Write a page that shows a dataset.",
    "train": "Train a model, and report its quality and the input's speed.",
    "verify": "Read every byte, and list all damage.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a name that is not among them, click suggests one of those that it holds.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            with collector_paused():  # Importing makes many objects, and no garbage.
                self.add_command(getattr(import_module(f"recordkit.cli.{name}"), name))
        return super().get_command(ctx, cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(sorted(COMMANDS.items()))
