"""The one way from a source to a committed dataset: new, overwritten, appended to, or resumed."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset, checksum_in, contents_of, open_folder, seal_of
from recordkit.errors import HOW_TO_RESUME, InputError, OptionError, StoreError
from recordkit.format import tfds
from recordkit.format.manifest import MANIFEST
from recordkit.parallel.runner import Runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.schema import Schema
from recordkit.sources.source import Source, digest
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location
from recordkit.text import plural
from recordkit.write.advice import warnings_of
from recordkit.write.append import fitted, inherited
from recordkit.write.call import ConvertCall
from recordkit.write.commit import Earlier, drafted, publish
from recordkit.write.compress import suggestion, with_compressed, with_raw
from recordkit.write.divide import Division
from recordkit.write.fix_classes import with_fixed_classes
from recordkit.write.if_changed import changes_of_meaning
from recordkit.write.mapping.chunk_task import FunctionError
from recordkit.write.mapping.function import Function
from recordkit.write.mapping.inputs import divided, new_rows
from recordkit.write.mend import check_same, mend
from recordkit.write.options import STORAGE, Options
from recordkit.write.packing.packed_fields import Lengths, lengths_to_pack
from recordkit.write.plan import Plan, make_plan
from recordkit.write.remake import Remaker
from recordkit.write.repeats import repeats
from recordkit.write.run_tasks import Job
from recordkit.write.shard_file import shard_ending
from recordkit.write.stage import AllSkippedError, stage, summary_of
from recordkit.write.workspace import APPENDS_TO, Workspace

log = logging.getLogger("recordkit")

Mode: TypeAlias = Literal["new", "overwrite", "append", "update"]
Recipe: TypeAlias = dict[str, Any]  # What must be the same for staged shards to be used.

# In the work folder: the user's function failed. What it had finished is kept for --resume, and
# stands in the way of no other run.
_FAILED = "map-failed"


@dataclass(frozen=True)
class Conversion:
    source: Source
    call: ConvertCall
    workspace: Workspace[Any]
    runner: Runner
    replaced: Schema | None = (
        None  # That of the dataset before, if its fields should stay the same.
    )
    written: list[Plan] = field(default_factory=list)  # What has been committed.

    @cached_property
    def mode(self) -> Mode:
        if self.call.adds:
            return "update" if self.call.update else "append"
        return "overwrite" if self.call.overwrite else "new"

    @property
    def _adds(self) -> bool:
        return self.mode in ("append", "update")

    @cached_property
    def _function(self) -> Function | None:
        return None if self.call.map is None else Function.of(self.call.map)

    def _lengths(self, dataset: Dataset | None) -> Lengths:
        return lengths_to_pack(self.call.options.pack, dataset, self.source.schema)

    def run(self) -> None:
        function = self._function
        stopped = self._stopped_work()
        dataset = open_folder(self.workspace.folder) if self._adds else None
        lengths = self._lengths(dataset)
        if self.call.resume and stopped is None and self._was_finished(dataset):
            return
        rows, warnings = new_rows(self.call, self.source, dataset)
        if rows is not None and not len(rows):
            self.call.warn([*warnings, *self.source._traits.account.warnings()])
            log.info("There are no new files, so nothing was changed.")
            return
        try:
            if function or lengths:
                self._remake_and_write(self._remaker(dataset, rows), stopped, warnings)
                return
            job = self._job(dataset, rows)
            self._warn(job.plan, dataset, warnings)
            recipe = self._recipe(job.plan.source, job.plan.options, job.plan.division, dataset)
            is_resumed = stopped is not None and self._can_go_on(stopped, recipe)
            self._check_replaceable(job)
            with self._working(recipe, is_resumed):
                self._write(job, is_resumed, self.source)
        except AllSkippedError as error:
            if self.mode != "update":
                raise
            # The same files will come every night.
            self.call.warn([f"Nothing was changed. {error}"])

    def _remake_and_write(
        self, remaker: Remaker, stopped: Recipe | None, warnings: list[str]
    ) -> None:
        inputs, dataset = remaker.inputs, remaker.dataset
        traits = inputs.source._traits
        if self.call.strict:  # Before the long part.
            found = *traits.account.warnings(), *traits.warnings, *inputs.division.warnings
            self.call.warn([*warnings, *found])
        recipe = self._recipe(inputs.source, inputs.options, inputs.division, dataset)
        if stopped and (failed := self.workspace.work / _FAILED).exists():
            if _differ(stopped, recipe):
                self.workspace.abandon()
                stopped = None
            else:
                failed.unlink()
        is_resumed = stopped is not None and self._can_go_on(stopped, recipe)
        self.workspace.check_replaceable([MANIFEST], traits.inputs)
        with self._working(recipe, is_resumed):
            job = self._remade_job(remaker, digest(recipe))
            self._warn(job.plan, dataset, warnings)
            self._check_replaceable(job)
            self._write(job, is_resumed, job.plan.source)

    def _warn(self, plan: Plan, dataset: Dataset | None, warnings: list[str]) -> None:
        changes = changes_of_meaning(self.replaced, plan.layout.schema) if self.replaced else ()
        self.call.warn([*warnings, *warnings_of(plan, dataset), *changes])
        for warning in plan.warnings:
            log.warning(warning)

    def _stopped_work(self) -> Recipe | None:
        """Return the recipe of unfinished work that is to be resumed. Refuse to disturb any other."""
        workspace, folder = self.workspace, self.workspace.folder
        saved = workspace.recipe()
        if (
            saved
            and not (self.call.resume and self._function)
            and (workspace.work / _FAILED).exists()
        ):
            workspace.abandon()
            saved = None
        if saved is not None and self._adds and not self.call.resume:
            raise OptionError(
                f"Another append to {folder} is running, or was stopped. Wait for it, or pass --resume."
            )
        if saved and APPENDS_TO in saved and self.mode == "new":
            raise OptionError(f"{folder} holds an unfinished append. Run that with --resume.")
        # A commit that was begun is always carried through, whatever has become of its source.
        if (self.call.resume or self.mode != "new") and workspace.finish_commit():
            saved = None
        if self._adds:
            workspace.seal = seal_of(folder)
            if saved is not None and APPENDS_TO not in saved:
                raise OptionError(f"{folder} holds an unfinished --overwrite. Finish that first.")
        elif self.mode == "new" and not (
            self.call.resume and (saved is not None or workspace.finished)
        ):
            workspace.check_empty()
        return saved if self.call.resume else None

    def _was_finished(self, dataset: Dataset | None) -> bool:
        """Say whether this very conversion has been committed. If so, rebuild what is damaged in it."""
        if self.mode == "new" and self.workspace.finished:
            self._mend(None)
            return True
        if self.mode != "append" or not dataset or dataset.version == 1:
            return False
        try:
            self._mend(open_folder(self.workspace.folder, dataset.version - 1))
        except InputError:
            return False
        return True

    def _mend(self, dataset: Dataset | None) -> None:
        if not (self._function or self._lengths(dataset)):
            mend(self._job(dataset))
            return
        remaker = self._remaker(dataset, None)
        self.workspace.start(None)
        try:
            mend(self._remade_job(remaker, os.urandom(4).hex()), is_begun=True)
        finally:
            self.workspace.abandon()

    def _can_go_on(self, stopped: Recipe, recipe: Recipe) -> bool:
        """Refuse another conversion than the one that was stopped. Another append replaces it.

        So does --if-changed, but not in a store, where the other may still be running.
        """
        if self.call.if_changed and medium_of(self.call.folder).can_rename:
            return bool(stopped == json.loads(json.dumps(recipe)))
        if not self._adds:
            check_same(stopped, recipe, self.workspace.folder)
        elif _differ(stopped, recipe):
            self.workspace.take_over()
            log.warning("An unfinished append had another source or other options, and is dropped.")
            return False
        return True

    def _earlier(self, dataset: Dataset | None) -> Earlier | None:
        seal = self.workspace.seal or b""
        return Earlier(contents_of(dataset).manifest, checksum_in(seal)) if dataset else None

    def _job(self, dataset: Dataset | None, rows: Ints | None = None) -> Job:
        work = self.workspace.work
        plan = planned(self.source, self.call.options, self.runner, dataset, rows, work)
        return Job(plan, self.workspace, self.runner, self._earlier(dataset))

    def _remaker(self, dataset: Dataset | None, rows: Ints | None) -> Remaker:
        work = self.workspace.work
        inputs = divided(self.source, self.call.options, self.runner, dataset, rows, work)
        return Remaker(inputs, self._function, self._lengths(dataset), dataset, work)

    def _remade_job(self, remaker: Remaker, key: str) -> Job:
        """Workers outlive a killed run by a moment, so each recipe has a folder of its own."""
        plan = replace(remaker, folder=remaker.folder / f"map-{key}").plan(self.runner)
        # A function may give other results the second time. Staged shards are then of no use.
        tag = f"{plan.source.fingerprint()[:12]}-"
        return Job(plan, self.workspace, self.runner, self._earlier(remaker.dataset), tag)

    def _recipe(
        self, source: Source, options: Options, division: Division, dataset: Dataset | None
    ) -> Recipe:
        recipe = options.to_json() | {"source": source.fingerprint()}
        recipe |= {"map": self._function.fingerprint} if self._function else {}
        recipe |= {"takes_turns": True} if division.takes_turns else {}
        return recipe | ({APPENDS_TO: old.crc32c} if (old := self._earlier(dataset)) else {})

    def _check_replaceable(self, job: Job) -> None:
        plan = job.plan
        ending = shard_ending(plan.options.compression)
        names = [stem + ending for stem in job.planned_names.values()]
        names += [] if plan.options.compression else tfds.describe(plan.source.schema, {})
        self.workspace.check_replaceable([MANIFEST, *names], plan.source._traits.inputs)

    @contextmanager
    def _working(self, recipe: Recipe, is_resumed: bool) -> Iterator[None]:
        workspace = self.workspace
        if not is_resumed:
            workspace.start(recipe)
        workspace.remove_leftovers()
        try:
            yield
        except FunctionError:
            (workspace.work / _FAILED).write_bytes(b"\n")
            raise
        except InputError:
            # The cure is another source or other options, with which no staged shard could be reused.
            if not is_resumed:
                workspace.abandon()
            raise
        except StoreError as error:
            raise StoreError(f"{error} {HOW_TO_RESUME}") from None

    def _write(self, job: Job, is_resumed: bool, given: Source) -> None:
        plan, earlier = job.plan, job.earlier
        staged = stage(job, is_resumed)
        notes, warnings = summary_of(plan, staged)
        if earlier and staged.digest:
            warnings += repeats(plan, given, staged.digest, earlier.manifest)
        self.call.warn(warnings)
        options = plan.recorded_options(staged.digest)
        draft = drafted(plan.layout, options, staged.shards, staged.skipped, earlier)
        advice = [] if earlier else [*suggestion(plan)]  # The commit removes the results of map.
        publish(self.workspace, draft, plan.source._traits.inputs)
        self.written.append(plan)
        if self.mode == "update" and plan.source._traits.notes and not plan.options.limit:
            notes.append("Any counts of images above are of the whole source.")
        if earlier:
            count = sum(shard.records for shards in staged.shards.values() for shard in shards)
            notes.append(f"Added {plural(count, 'record')}, as version {draft.manifest.version}.")
        for note in [*notes, *advice]:
            log.info(note)


def planned(
    source: Source,
    options: Options,
    runner: Runner,
    dataset: Dataset | None,
    rows: Ints | None,
    work: Location | None = None,
) -> Plan:
    """Plan a conversion, or an append of some rows. Workers get the source through `work`."""
    source = with_fixed_classes(source, options, dataset)
    if dataset:
        source = fitted(source, dataset, options, rows)
        options = inherited(options, dataset, source)
    else:
        source = with_compressed(with_raw(source, options.raw), options.compress)
    with shared_with_workers(runner, work, source) if work else nullcontext():
        return make_plan(source, options, runner, dataset)


def _differ(stopped: Recipe, recipe: Recipe) -> bool:
    every = dict.fromkeys(("map", *STORAGE)) | recipe
    return any(stopped.get(key) != value for key, value in every.items())
