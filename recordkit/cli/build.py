"""`recordkit build`."""

import os
import traceback
from contextlib import chdir
from typing import Any

import click

from recordkit.cli.build_file import read_build_file
from recordkit.cli.convert import run_parsed
from recordkit.cli.notes import NOTES, harmless
from recordkit.cli.printing import echo_json, json_option
from recordkit.cli.summary import summarizing
from recordkit.errors import OptionError, RecordkitError
from recordkit.storage.paths import local_path, reading
from recordkit.text import printable, some, table


@click.command()
@click.argument("file", metavar="FILE.toml")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@json_option
@click.pass_context
def build(context: click.Context, file: str, names: tuple[str, ...], as_json: bool) -> None:
    """Run the conversions in a file, each as with --if-changed.

    The file has a table [datasets.NAME] for each, with source, inputs, output and any flags of
    `recordkit convert`, and may have [defaults]. Paths are relative to the file. One failure does
    not stop the others; the exit code is then 1.
    """
    with reading(path := local_path(file)):
        content = path.read_bytes()
    with chdir(path.parent):
        try:
            parsed = read_build_file(content)
            for name in (name for name in names if name not in parsed):
                raise OptionError(f"It has no dataset {name!r}. It has: {some([*parsed], 30)}.")
        except OptionError as error:
            raise OptionError(f"{file}: {error}") from None
        folder = os.getcwd()
    results = {}
    for name in (name for name in parsed if name in names or not names):
        with chdir(folder):
            results[name] = _built(name, parsed[name])
    if as_json:
        echo_json({"datasets": results})
    else:
        head = ["dataset", "status", "output", "records", "warnings", "seconds"]
        click.echo(table([head, *(_row(name, each) for name, each in results.items())], left=3))
    context.exit(int(any(each["status"] == "failed" for each in results.values())))


def _built(name: str, parsed: click.Context) -> dict[str, Any]:
    click.echo(f"{printable(name)} ...", err=True)
    with summarizing(parsed.params["output"]) as summary:
        try:
            return summary.of(run_parsed(parsed))
        except (RecordkitError, OSError) as error:
            message = str(error)
        except (Exception, SystemExit):  # Not even a fault of ours may stop the others.
            message = traceback.format_exc()
        finally:
            NOTES.waiting.clear()
    click.echo(harmless(f"error: {name}: {message}"), err=True)
    return summary.of_failure(message)


def _row(name: str, result: dict[str, Any]) -> list[str]:
    records = sum(split["records"] for split in result.get("splits", {}).values())
    figures = f"{records:,}" if records else "", str(len(result["warnings"]) or "")
    return [name, result["status"], result["output"], *figures, f"{result['seconds']:.1f}"]
