"""`recordkit convert --dry-run`."""

from typing import Any

import click

from recordkit.cli.printing import harmless, schema_table
from recordkit.report.values import describe_value
from recordkit.sources.source import Source
from recordkit.text import table
from recordkit.write.call import check_call
from recordkit.write.preview import preview

_FIELDS = 30


def show_dry_run(source: Source, options: dict[str, Any]) -> None:
    # A cluster would get the source through the output's folder, so it is not used.
    options.update(output=options["output"] or ".", scheduler=None)
    call = check_call(**options)
    if not (found := preview(source, call)):
        click.echo("There are no new files, so nothing would be changed.")
        return
    sizes = [[name, f"{n:,}", f"{found.shards[name]:,}"] for name, n in found.records.items()]
    click.echo(f"{schema_table(found.schema)}\n\n{table([['split', 'records', 'shards'], *sizes])}")
    click.echo(harmless("\n".join(found.notes)))
    for split, records in found.first.items():
        for number, record in enumerate(records):
            rows = [["", name, describe_value(f, record[name])] for name, f in found.schema.items()]
            click.echo(f"\n{split}[{number}]\n{table(rows[:_FIELDS], left=3)}")
            if len(rows) > _FIELDS:
                click.echo(f"  and {len(rows) - _FIELDS:,} more fields")
    call.warn(found.warnings)
    click.echo(
        "\nNothing was written. Only a real conversion finds bad records, and checks for overlap, "
        "halves and odd classes."
    )
