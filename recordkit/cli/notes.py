"""Printing what is logged while a command runs."""

import logging
import sys

import click

from recordkit.text import printable


def harmless(text: str) -> str:
    """Return lines of text with their control characters escaped."""
    return "\n".join(map(printable, text.split("\n")))


class _Notes(logging.Handler):
    """Prints warnings at once, and holds notes for the summary."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = harmless(record.getMessage())
        if record.levelno >= logging.WARNING:
            from recordkit.parallel.progress import Bar  # `--help` does not wait for it.

            Bar.write(f"warning: {message}", sys.stderr)
        else:
            self.waiting.append(message)

    def show(self) -> None:
        while self.waiting:
            click.echo(self.waiting.pop(0))


NOTES = _Notes()
