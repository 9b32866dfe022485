"""What `--json` says of a conversion."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from recordkit.cli.printing import split_figures
from recordkit.dataset.dataset import contents_of
from recordkit.schema import Schema, schema_to_json

if TYPE_CHECKING:
    from recordkit.write.outcome import Outcome

_NAMES = 100  # Of the things that were left out for one reason.


def schema_json(schema: Schema) -> dict[str, Any]:
    fields = schema_to_json(schema)
    for name, field in schema.items():
        fields[name] |= {"classes": list(field.classes)} if field.classes else {}
        fields[name] |= {
            key: value for key in ("role", "follows") if (value := getattr(field, key))
        }
    return fields


class Summary(logging.Handler):
    """Collects the notes and warnings of one conversion."""

    def __init__(self, output: str) -> None:
        super().__init__()
        self._output, self._started = output, time.perf_counter()
        self._said: dict[str, list[str]] = {"notes": [], "warnings": []}

    def emit(self, record: logging.LogRecord) -> None:
        kind = "warnings" if record.levelno >= logging.WARNING else "notes"
        self._said[kind].append(record.getMessage())

    def of(self, outcome: "Outcome") -> dict[str, Any]:
        dataset, account = outcome.dataset, outcome.account
        left_out = account.left_out if account else ()
        lost = [asdict(each) | {"names": each.names[:_NAMES]} for each in left_out]
        packed = {} if outcome.padding is None else {"padding": round(outcome.padding, 6)}
        return self._told("converted" if account else "unchanged") | {
            **packed,
            "version": dataset.version,
            "schema": schema_json(dataset.schema),
            "splits": split_figures(dataset),
            "account": account and {"used": dict(account.used), "left_out": lost},
            "skipped": contents_of(dataset).manifest.skipped,
        }

    def of_failure(self, message: str) -> dict[str, Any]:
        return self._told("failed") | {"error": message}

    def _told(self, status: str) -> dict[str, Any]:
        seconds = round(time.perf_counter() - self._started, 3)
        return {"output": self._output, "status": status, "seconds": seconds} | self._said


@contextmanager
def summarizing(output: str) -> Iterator[Summary]:
    log = logging.getLogger("recordkit")
    log.addHandler(summary := Summary(output))
    try:
        yield summary
    finally:
        log.removeHandler(summary)
