"""One case's dataset on disk, with its model, and the steps that all entries are made of."""

import logging
import random
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import recordkit as rk
from tests.crossed.dividing_entries import WHOLE
from tests.crossed.model import Model, plain, same
from tests.crossed.schema_entries import COMMON
from tests.crossed.source_entries import Rows, Source
from tests.oracles import folder_bytes


@dataclass(frozen=True)
class Batch:
    """Rows by the name of their part, and what was written for each."""

    entry: Source
    parts: dict[str, Rows]
    written: dict
    in_dict: bool

    def source(self):
        """Return the source anew, as a command that is run again makes it."""
        if self.in_dict:
            return {n: self.entry.read([self.written[n]], rows) for n, rows in self.parts.items()}
        return self.entry.read([*self.written.values()], next(iter(self.parts.values())))


@contextmanager
def unchanged_if_refused(folder):
    before = folder_bytes(folder)
    try:
        yield
    except rk.InputError:
        after = folder_bytes(folder)
        changed = [name for name in {*before, *after} if before.get(name) != after.get(name)]
        same(changed, [], "Files that a refusal changed")
        raise


@contextmanager
def logged_warnings():
    handler, said = logging.Handler(logging.WARNING), []
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("recordkit").addHandler(handler)
    try:
        yield said
    finally:
        logging.getLogger("recordkit").removeHandler(handler)


class World:
    def __init__(self, entries, seed, folder: Path):
        self.rng, self.folder = random.Random(seed), folder
        self.source, self.schema = entries["source"], entries["schema"]
        self.classes, self.dividing = entries["classes"], entries["dividing"]
        self.columns = COMMON | self.dividing.columns | self.schema.columns
        self.options = dict(self.dividing.options)
        self.options |= {"seed": self.rng.randrange(100), "shards": self.rng.choice([1, 2, 3])}
        self.model = Model(self.source.key, self.options.get("group_by"))
        self.model.rule = self.options if "split_by" in self.options else {}
        self.appending = {"append": True}
        if self.source.is_train and self.model.group_by:
            self.appending["split"] = self.options["split"]
        self._ids, self._names = count(), count()
        self.path = self.new_path()
        self.first = self.batch(self.dividing.parts)
        self.options |= entries["compression"](self.first.source)
        self.appending |= {n: self.options[n] for n in ("map", "executor") if n in self.options}
        self.growing = self.first.parts  # The rows in the folder that an update looks at.
        self.copy = None  # The path and the model of a copy to read in place of the dataset.

    def new_path(self):
        return self.folder / f"d{next(self._names)}"

    def copied(self):
        """Return the path of a copy of the dataset, or of nothing if there is none yet."""
        path = self.new_path()
        return shutil.copytree(self.path, path) if self.path.exists() else path

    def open(self):
        return rk.open(self.path)

    def batch(self, sizes=None, *, in_dict=None, **details):
        """Write new rows. By default they are few, and come in parts as the first rows did."""
        sizes = sizes or {name: self.rng.randint(5, 9) for name in self.dividing.parts}
        return self.written({n: self.rows(size, **details) for n, size in sizes.items()}, in_dict)

    def rows(self, size, *, classes=None, changed=None, **details):
        classes = classes or self.classes[:3]
        columns = {name: (changed or {}).get(name, old) for name, old in self.columns.items()}
        rows = []
        for place, n in enumerate(islice(self._ids, size)):
            # Each class comes at least once, and the first most often.
            label = (
                classes[place] if place < len(classes) else self.rng.choice(classes[:1] + classes)
            )
            label = None if self.schema.unlabelled and place % 9 == 4 else label
            rows.append(
                {name: c.draw(self.rng, n) for name, c in columns.items()} | {"label": label}
            )
        options = {"label": "label", **self.schema.options}
        return replace(Rows(rows, columns, classes, options), **details)

    def written(self, parts, in_dict=None):
        in_dict = self.dividing.in_dict if in_dict is None else in_dict
        written, folder = {}, self.new_path()
        for name, rows in parts.items():
            path = folder / f"{len(written)}" / WHOLE if in_dict else folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            written[name] = self.source.write(rows, path)
        return Batch(self.source, parts, written, in_dict)

    def homes(self, batch, options):
        """Tell the model of a batch's records. Return the splits that each new one may go to."""
        known, homes = {key for keys in self.model.splits.values() for key in keys}, {}
        for name, rows in batch.parts.items():
            allowed = options.get("split") or self.model.splits or [name]
            if name != WHOLE and (name == "test" or "split" not in options):
                allowed = self.source.train if name == "train" else [name]
            if name == "train" and self.model.group_by:  # A group's own split comes first.
                allowed = self.model.splits
            if self.model.rule:  # The model checks that.
                allowed = ["train", "eval", "test"]
            self.model.classes |= {*map(str, rows.classes)}
            for record in (plain(self.source.record(row)) for row in rows.rows):
                self.model.records[key := self.model.key(record)] = record
                homes |= {} if key in known else {key: allowed}
        return homes

    def convert(self, batch, **options):
        """Convert, append or update, and check the outcome."""
        with unchanged_if_refused(self.path):
            dataset = rk.convert(batch.source(), self.path, **options)
        self.model.add(dataset, self.homes(batch, options))

    def append(self, batch, refusal=None, or_right=False, **options):
        """Append. With `refusal`, an error must say that, unless `or_right` allows a right result."""
        try:
            self.convert(batch, **self.appending | options)
        except rk.InputError as error:
            if not (refusal and re.search(refusal, str(error))):
                raise
        else:
            assert or_right or not refusal, "The append was not refused."
