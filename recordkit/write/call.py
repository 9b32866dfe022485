"""A call of `convert`, checked: where to write, in what way, and what to do about warnings."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.opening import own_folder
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import MANIFEST, read_manifest
from recordkit.parallel.runner import Runner, open_runner
from recordkit.schema import Schema, picked
from recordkit.sources.as_source import as_source
from recordkit.sources.source import Request, Source
from recordkit.storage.paths import Location, PathLike, absolute, location
from recordkit.text import plural, some
from recordkit.write.append import fitted
from recordkit.write.holding import check_can_overwrite
from recordkit.write.options import Options, check_options
from recordkit.write.packing.packed_fields import packed_lengths
from recordkit.write.plan import unchanged_fields
from recordkit.write.update import check_new, new_rows

log = logging.getLogger("recordkit")


@dataclass(frozen=True)
class ConvertCall:
    folder: Location
    options: Options
    where: tuple[Any, ...]  # The arguments of `open_runner`.
    resume: bool
    overwrite: bool
    append: bool
    update: bool
    strict: bool
    if_changed: bool
    map: Any  # A function, FILE.py:FUNCTION, or None.

    @property
    def adds(self) -> bool:
        """Whether there is a dataset to which the records are added."""
        return self.append or (self.update and (self.folder / MANIFEST).exists())

    @contextmanager
    def prepared(self, given: Any) -> Iterator[tuple[Source, Runner]]:
        """Yield the source, read as far as a plan needs, and where to run tasks."""
        target = self._target() if self.adds else None
        skip = self.options.on_error == "skip"
        with open_runner(*self.where) as runner:
            source = as_source(given, Request(skip, self.options.limit, target, self.update))
            traits = source._traits
            if traits.faults and not skip:
                raise InputError(some(traits.faults, 40, "\n") + f"\n{traits.remedy}")
            runner.expect(traits.inputs)
            yield source, runner

    def _target(self) -> Schema | None:
        """Return the fields that the source is to give. Mapped or packed ones say nothing of those."""
        manifest = read_manifest(self.folder / MANIFEST)
        if self.map is None and not packed_lengths(manifest.layout.schema):
            return manifest.layout.schema
        names = unchanged_fields(manifest)
        return picked(manifest.layout.schema, names) if names else None

    def new_rows(self, source: Source, dataset: Dataset | None) -> tuple[Ints | None, list[str]]:
        """Return the rows that an update takes, with warnings. Refuse files that come again."""
        if dataset and self.update:
            return new_rows(fitted(source, dataset, self.options), dataset)
        if dataset and source._traits.names_files:
            check_new(fitted(source, dataset, self.options), dataset)
        return None, []

    def warn(self, warnings: Sequence[str]) -> None:
        """Log warnings about the input, or with `strict` raise them. Call it before the commit."""
        if self.strict and warnings:
            raise InputError(
                "\n".join(warnings)
                + f"\nWith --strict, {plural(len(warnings), 'warning')} stopped "
                "the conversion, and nothing was changed. Put that right, or leave out --strict."
            )
        for warning in warnings:
            log.warning(warning)


def check_call(
    output: PathLike,
    *,
    workers: int | None,
    scheduler: str | None,
    progress: bool | None,
    resume: bool,
    overwrite: bool,
    append: bool,
    update: bool,
    strict: bool,
    if_changed: bool,
    map: Any,
    executor: Any = None,
    **others: Any,
) -> ConvertCall:
    options = check_options(**others)
    if resume and overwrite:
        raise OptionError("Give --resume or --overwrite, not both.")
    if overwrite and (append or update):
        raise OptionError(
            "--overwrite replaces a dataset, and --append and --update add to one. Choose."
        )
    if if_changed and (append or update):
        raise OptionError(
            "--if-changed replaces a dataset, and --append and --update add to one. Choose."
        )
    folder, append = location(output), append and not update
    check_can_overwrite(folder, overwrite)
    if append and not own_folder(absolute(folder)):
        raise OptionError(f"{folder} is no dataset to append to. Convert without --append first.")
    where = workers, executor, scheduler, progress
    return ConvertCall(
        folder, options, where, resume, overwrite, append, update, strict, if_changed, map
    )
