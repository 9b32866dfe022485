"""`recordkit demo`."""

import shlex
from pathlib import Path

import click

from recordkit.cli.output import quiet_tensorflow


@click.command()
@click.option("-o", "--output", default="recordkit-demo", show_default=True, metavar="DIR")
def demo(output: str) -> None:
    """Generate digits, pairs and bitmaps; convert, train and report."""
    with quiet_tensorflow():
        from recordkit.demo.commands import run_demo

        run_demo(Path(output), _run_shown)


def _run_shown(*arguments: object) -> None:
    """Show a command as it would be typed, and run it."""
    click.secho(f"\n$ recordkit {shlex.join(map(str, arguments))}", bold=True)
    root = click.get_current_context().find_root().command
    if code := root.main(list(map(str, arguments)), "recordkit", standalone_mode=False):
        raise click.exceptions.Exit(code)
