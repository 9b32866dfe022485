"""`recordkit verify`."""

from dataclasses import asdict

import click

from recordkit.cli.printing import echo_json, json_option, paths_argument, scheduler_option
from recordkit.parallel.runner import open_runner
from recordkit.text import plural, printable
from recordkit.verify import audit


@click.command()
@paths_argument
@click.option("--workers", type=int, metavar="N", help="Threads.")
@scheduler_option
@json_option
def verify(path: tuple[str, ...], workers: int | None, scheduler: str | None, as_json: bool) -> int:
    """Read every byte, and list all damage. Exits with 1 if there is any."""
    with open_runner(workers, None, scheduler, None) as runner:
        result = audit(path, runner)
    faults = result.faults
    if as_json:
        echo_json({"ok": not faults} | asdict(result))
    elif faults:
        click.echo("\n".join(printable(str(fault)) for fault in faults))
        click.echo(
            f"Found {plural(len(faults), 'fault')}. To rebuild damaged shards from the source, "
            "repeat the first conversion or the latest append with --resume. For other versions, or "
            "without the source, use recordkit repair."
        )
    else:
        click.echo(
            f"No faults in {plural(result.records, 'record')} and {plural(result.shards, 'shard')}."
        )
    return 1 if faults else 0
