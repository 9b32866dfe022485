"""What the commands share in how they print."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from recordkit.cli.notes import NOTES as NOTES
from recordkit.cli.notes import harmless as harmless
from recordkit.dataset.dataset import Dataset, contents_of
from recordkit.errors import RecordkitError
from recordkit.schema import Schema, notes_of, role_of, stored_as
from recordkit.text import format_size, plural, printable, some, table

paths_argument = click.argument("path", nargs=-1, required=True)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at tcp://HOST:PORT."
)
device_option = click.option(
    "--device", type=click.Choice(["cpu", "gpu"]), help="[default: a GPU if there is one]"
)
split_option = click.option("--split", metavar="NAME", help="[default: train, or the first]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def quoted(path: object) -> str:
    """Return a path as it must be typed into a shell."""
    text = str(path)
    return printable(shlex.quote(f"./{text}" if text.startswith("-") else text))


def echo_json(content: Any) -> None:
    click.echo(json.dumps(content, indent=2, allow_nan=False))


def split_figures(dataset: Dataset) -> dict[str, dict[str, int]]:
    """Return the records, shards and bytes of each split."""
    return {
        name: {
            "records": sum(shard.records for shard in shards),
            "shards": len(shards),
            "bytes": sum(shard.bytes for shard in shards),
        }
        for name, shards in contents_of(dataset).manifest.splits.items()
    }


def split_table(dataset: Dataset) -> str:
    rows = [
        [name, f"{split['records']:,}", f"{split['shards']:,}", format_size(split["bytes"])]
        for name, split in split_figures(dataset).items()
    ]
    return table([["split", "records", "shards", "size"], *rows])


def schema_table(schema: Schema) -> str:
    rows = [
        [name, str(field), stored_as(field), _remarks(schema, name)]
        for name, field in schema.items()
    ]
    return table([["field", "type", "stored as", ""], *rows], left=4)


def score_table(metric: str, scores: Iterable[dict[str, Any]]) -> str:
    style = ".2%" if metric == "accuracy" else ".4g"
    rows = [
        [s["split"], f"{s['records']:,}", format(s[metric], style), format(s["baseline"], style)]
        for s in scores
    ]
    return table([["split", "records", metric, "constant guess"], *rows])


def _remarks(schema: Schema, name: str) -> str:
    field, columns = schema[name], notes_of(schema).get(name, {}).get("columns")
    remarks = [role] if (role := role_of(field)) else []
    remarks += ["optional"] * field.optional + ["variable size"] * (None in field.shape)
    if field.classes:
        remarks.append(f"{plural(len(field.classes), 'class')}: {some(field.classes, 10)}")
    if columns:
        remarks.append(f"from {some(columns, 10)}")
    return "; ".join(remarks)


@contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Start TensorFlow without its noise, and turn its errors into ours."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Its libraries write to the descriptor before they read that setting.
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
                os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf

        tf.config.list_physical_devices()
        tf.function(tf.negative, jit_compile=True, autograph=False)(1.0)
    except ImportError as error:
        raise RecordkitError(
            f"This command needs TensorFlow, which did not load: {error}"
        ) from None
    finally:
        os.dup2(saved, 2)
        os.close(saved)
    tf.get_logger().setLevel("ERROR")
    try:
        yield
    except tf.errors.OpError as error:
        raise RecordkitError(f"TensorFlow failed: {error.message.strip()[-2000:]}") from None
