"""The entry `map` of the axis `compression`: every record goes through a function."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy


def copied(record):
    return [{name: copy(value) for name, value in record.items()}]


def mapped(source):
    """It runs on a thread, since starting processes for each step would take most of the time."""
    return {"map": f"{__file__}:copied", "executor": ThreadPoolExecutor(1)}
