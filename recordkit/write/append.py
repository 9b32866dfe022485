"""Adding a source's records to a dataset, as a new version. No old shard is touched."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from recordkit.columns import Ints
from recordkit.dataset.dataset import Dataset, checksum_in, contents_of, open_folder, seal_of
from recordkit.dataset.shard import REMEDY
from recordkit.errors import DamagedDatasetError, InputError, OptionError
from recordkit.parallel.runner import Runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.sources.fit_to_dataset import Conformed
from recordkit.sources.source import Source
from recordkit.text import plural
from recordkit.write.advice import swapped_features
from recordkit.write.commit import Earlier
from recordkit.write.conversion import AllSkippedError, recipe_of, run, warn_of
from recordkit.write.divide import divide_new, proportions
from recordkit.write.mend import mend
from recordkit.write.options import Options
from recordkit.write.plan import make_plan
from recordkit.write.run_tasks import Job
from recordkit.write.update import check_new, new_rows
from recordkit.write.workspace import APPENDS_TO, Workspace

log = logging.getLogger("recordkit")


@dataclass(frozen=True)
class Append:
    source: Source
    options: Options
    workspace: Workspace[Any]
    runner: Runner

    def run(self, update: bool, resume: bool) -> None:
        workspace = self.workspace
        if workspace.recipe() is not None and not resume:
            raise OptionError(
                f"Another append to {workspace.folder} is running, or was stopped. Wait for it, or "
                "pass --resume."
            )
        workspace.finish_commit()
        workspace.seal, saved = seal_of(workspace.folder), workspace.recipe()
        dataset, rows = open_folder(workspace.folder), None
        if saved is not None and APPENDS_TO not in saved:
            raise OptionError(
                f"{workspace.folder} holds an unfinished --overwrite. Finish that first."
            )
        if update:
            try:
                rows = new_rows(self.source, self._conformed(dataset, None), dataset)
            except DamagedDatasetError as error:
                raise DamagedDatasetError(
                    f"{str(error).removesuffix(REMEDY)}Run `recordkit repair`. An --update of the copy "
                    "then adds the lost files again."
                ) from None
            if not len(rows):
                log.info("There are no new files, so nothing was changed.")
                return
        elif resume and saved is None and self._was_finished(dataset):
            return
        else:
            check_new(self.source, self._conformed(dataset, None), dataset)
        job = self._job(dataset, rows)
        assert job.earlier
        recipe = recipe_of(job.plan) | {APPENDS_TO: job.earlier.crc32c}
        if saved is not None and (
            not resume or any(saved.get(key) != value for key, value in recipe.items())
        ):
            workspace.take_over()
            log.warning("An unfinished append had another source or other options, and is dropped.")
            saved = None
        warn_of(job.plan)
        for warning in swapped_features(job.plan.source, dataset):
            log.warning(warning)
        try:
            run(job, recipe, saved is not None)
        except AllSkippedError as error:
            if not update:
                raise
            log.warning(f"Nothing was changed. {error}")  # The same files will come every night.
            return
        before, after = (
            sum(map(len, d.values())) for d in (dataset, open_folder(workspace.folder))
        )
        log.info(f"Added {plural(after - before, 'record')}, as version {dataset.version + 1}.")

    def _was_finished(self, dataset: Dataset) -> bool:
        """Say whether the latest version is this very append. If so, rebuild what is damaged in it."""
        if dataset.version == 1:
            return False
        try:
            job = self._job(open_folder(self.workspace.folder, dataset.version - 1), None)
            mend(job)
        except InputError:
            return False
        return True

    def _conformed(self, dataset: Dataset, rows: Ints | None) -> Source:
        manifest = contents_of(dataset).manifest
        return Conformed(self.source, manifest.layout_of(manifest.version), list(dataset), rows)

    def _job(self, dataset: Dataset, rows: Ints | None) -> Job:
        manifest, source, options = (
            contents_of(dataset).manifest,
            self._conformed(dataset, rows),
            self.options,
        )
        first = manifest.shards[0]
        if options.compression not in (None, first.compression):
            raise OptionError(
                f"{dataset.path} is not compressed, and all its shards must be alike."
            )
        options = replace(options, compression=first.compression, text_index=bool(first.text_index))
        if options.split or source._traits.default_split or not source._traits.splits:
            if not (options.group_by or options.stratify):
                every = [manifest.options, *(version.options for version in manifest.versions)]
                grouped = next((each["group_by"] for each in every if each.get("group_by")), None)
                stratified = None if grouped else manifest.options.get("stratify")
                options = replace(options, group_by=grouped, stratify=stratified)
            if not source._traits.splits:
                options = replace(options, split=options.split or proportions(dataset))
        with shared_with_workers(self.runner, self.workspace.work, source):
            plan = make_plan(source, options, self.runner, partial(divide_new, dataset))
        return Job(
            plan,
            self.workspace,
            self.runner,
            Earlier(manifest, checksum_in(self.workspace.seal or b"")),
        )
