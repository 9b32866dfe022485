"""Point to the subcommand of `convert` that fits a path."""

import os
from pathlib import PurePath
from typing import Any

import click

from recordkit.errors import InputError, OptionError

_ENDINGS = {
    "csv": ".csv .tsv",
    "parquet": ".parquet",
    "jsonl": ".jsonl .ndjson",
    "hdf5": ".h5 .hdf5",
    "tar": ".tar .tgz",
    "arrays": ".npy .npz",
    "tfrecord": ".tfrecord .tfrecords",
}
_KINDS = {ending: kind for kind, endings in _ENDINGS.items() for ending in endings.split()}


def with_hint(error: InputError, kind: str | None, files: Any) -> InputError:
    """Return the error, with a line more if it is about a file that is named as another kind is."""
    groups = files.values() if isinstance(files, dict) else [files]
    for path in (PurePath(path) for group in groups for path in group):
        kinds = [_KINDS[ending] for ending in map(str.lower, path.suffixes) if ending in _KINDS]
        if kinds and kinds[-1] != kind and path.name in str(error):
            same = OptionError if isinstance(error, OptionError) else InputError
            return same(f"{error}\nFor {path.name}, try `recordkit convert {kinds[-1]}`.")
    return error


class Kinds(click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and os.path.exists(args[0]):
            ctx.fail(f"Say what kind of source it is, before the path: {', '.join(self.commands)}.")
        return super().resolve_command(ctx, args)
