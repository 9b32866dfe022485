"""The command line: arguments, printing and exit codes."""

import io
import logging
import os
import sys
from collections.abc import Sequence

import click

from recordkit import __version__
from recordkit.cli.commands import Commands
from recordkit.cli.notes import NOTES, harmless
from recordkit.errors import OptionError, RecordkitError


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="recordkit")
def recordkit() -> None:
    """Turn raw datasets into sharded TFRecords, and read them back fast.

    Start with `recordkit demo`, or `recordkit convert --help`.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 for success, 1 for bad data or damage, and 2 for a wrong call."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack the data's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("recordkit")
    before = log.level, log.propagate
    log.addHandler(NOTES)
    log.setLevel(logging.INFO)
    log.propagate = False
    NOTES.waiting.clear()
    try:
        sys.exit(_run(arguments))
    finally:
        log.removeHandler(NOTES)
        log.level, log.propagate = before


def _run(arguments: Sequence[str] | None) -> int:
    try:
        return int(recordkit.main(arguments, "recordkit", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        click.echo("Interrupted.", err=True)
        return 130
    except RecordkitError as error:
        message, code = str(error), 2 if isinstance(error, OptionError) else 1
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        message, code = f"{where}{error.strerror or error}.", 1
    except MemoryError:
        message, code = "Out of memory. Try fewer --workers, or a smaller --batch-size.", 1
    click.echo(f"error: {harmless(message)}", err=True)
    return code
