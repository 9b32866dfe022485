"""The one way from a source to a committed dataset: new, overwritten, appended to, or resumed."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset, checksum_in, contents_of, open_folder, seal_of
from recordkit.errors import HOW_TO_RESUME, InputError, OptionError, StoreError
from recordkit.format import tfds
from recordkit.format.manifest import MANIFEST
from recordkit.parallel.runner import Runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.sources.source import Source
from recordkit.storage.paths import Location
from recordkit.text import plural
from recordkit.write.advice import warnings_of
from recordkit.write.append import fitted, inherited
from recordkit.write.call import ConvertCall
from recordkit.write.commit import Earlier, drafted, publish
from recordkit.write.compress import suggestion, with_compressed
from recordkit.write.fix_classes import with_fixed_classes
from recordkit.write.mend import check_same, mend
from recordkit.write.options import Options
from recordkit.write.plan import Plan, make_plan
from recordkit.write.repeats import repeats
from recordkit.write.run_tasks import Job
from recordkit.write.shard_file import shard_ending
from recordkit.write.stage import AllSkippedError, stage, summary_of
from recordkit.write.workspace import APPENDS_TO, Workspace

log = logging.getLogger("recordkit")

Mode: TypeAlias = Literal["new", "overwrite", "append", "update"]
Recipe: TypeAlias = dict[str, Any]  # What must be the same for staged shards to be used.


@dataclass(frozen=True)
class Conversion:
    source: Source
    call: ConvertCall
    workspace: Workspace[Any]
    runner: Runner

    @cached_property
    def mode(self) -> Mode:
        if self.call.adds:
            return "update" if self.call.update else "append"
        return "overwrite" if self.call.overwrite else "new"

    @property
    def _adds(self) -> bool:
        return self.mode in ("append", "update")

    def run(self) -> None:
        stopped = self._stopped_work()
        dataset = open_folder(self.workspace.folder) if self._adds else None
        if self.call.resume and stopped is None and self._was_finished(dataset):
            return
        rows, warnings = self.call.new_rows(self.source, dataset)
        if rows is not None and not len(rows):
            self.call.warn([*warnings, *self.source._traits.account.warnings()])
            log.info("There are no new files, so nothing was changed.")
            return
        job = self._job(dataset, rows)
        self.call.warn([*warnings, *warnings_of(job.plan, dataset)])
        for warning in job.plan.warnings:
            log.warning(warning)
        try:
            self._write(job, stopped is not None and self._can_go_on(stopped, _recipe_of(job)))
        except AllSkippedError as error:
            if self.mode != "update":
                raise
            # The same files will come every night.
            self.call.warn([f"Nothing was changed. {error}"])

    def _stopped_work(self) -> Recipe | None:
        """Return the recipe of unfinished work that is to be resumed. Refuse to disturb any other."""
        workspace, folder = self.workspace, self.workspace.folder
        saved = workspace.recipe()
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
            mend(self._job(None))
            return True
        if self.mode != "append" or not dataset or dataset.version == 1:
            return False
        try:
            mend(self._job(open_folder(self.workspace.folder, dataset.version - 1)))
        except InputError:
            return False
        return True

    def _can_go_on(self, stopped: Recipe, recipe: Recipe) -> bool:
        """Refuse another conversion than the one that was stopped. Another append replaces it."""
        if not self._adds:
            check_same(stopped, recipe, self.workspace.folder)
        elif any(stopped.get(key) != value for key, value in recipe.items()):
            self.workspace.take_over()
            log.warning("An unfinished append had another source or other options, and is dropped.")
            return False
        return True

    def _job(self, dataset: Dataset | None, rows: Ints | None = None) -> Job:
        seal, work = self.workspace.seal or b"", self.workspace.work
        earlier = Earlier(contents_of(dataset).manifest, checksum_in(seal)) if dataset else None
        plan = planned(self.source, self.call.options, self.runner, dataset, rows, work)
        return Job(plan, self.workspace, self.runner, earlier)

    def _write(self, job: Job, is_begun: bool) -> None:
        plan, workspace, earlier = job.plan, self.workspace, job.earlier
        names = [
            stem + shard_ending(plan.options.compression) for stem in job.planned_names.values()
        ]
        names += [] if plan.options.compression else tfds.describe(plan.source.schema, {})
        workspace.check_replaceable([MANIFEST, *names], plan.source._traits.inputs)
        if not is_begun:
            workspace.start(_recipe_of(job))
        workspace.remove_leftovers()
        try:
            staged = stage(job, is_begun)
            notes, warnings = summary_of(plan, staged)
            if earlier and staged.digest:
                warnings += repeats(plan, self.source, staged.digest, earlier.manifest)
            self.call.warn(warnings)
            options = plan.recorded_options(staged.digest)
            draft = drafted(plan.layout, options, staged.shards, staged.skipped, earlier)
            publish(workspace, draft, plan.source._traits.inputs)
        except InputError:
            # The cure is another source or other options, with which no staged shard could be reused.
            if not is_begun:
                workspace.abandon()
            raise
        except StoreError as error:
            raise StoreError(f"{error} {HOW_TO_RESUME}") from None
        if self.mode == "update" and plan.source._traits.notes and not plan.options.limit:
            notes.append("Any counts of images above are of the whole source.")
        if earlier:
            count = sum(shard.records for shards in staged.shards.values() for shard in shards)
            notes.append(f"Added {plural(count, 'record')}, as version {draft.manifest.version}.")
        else:
            notes += suggestion(plan)
        for note in notes:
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
        source = with_compressed(source, options.compress)
    with shared_with_workers(runner, work, source) if work else nullcontext():
        return make_plan(source, options, runner, dataset)


def _recipe_of(job: Job) -> Recipe:
    recipe = job.plan.options.to_json() | {"source": job.plan.source.fingerprint()}
    recipe |= {"takes_turns": True} if job.plan.division.takes_turns else {}
    return recipe | ({APPENDS_TO: job.earlier.crc32c} if job.earlier else {})
