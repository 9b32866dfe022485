"""Writing several versions of a dataset as they are, with one commit for all of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from recordkit.dataset.dataset import Dataset, open_folder
from recordkit.errors import InputError
from recordkit.format.manifest import DIGEST, GIVEN_SPLITS, MANIFEST
from recordkit.parallel.runner import Runner, open_runner
from recordkit.sources.source import Source
from recordkit.storage.paths import Location
from recordkit.write.commit import Draft, drafted, publish
from recordkit.write.holding import holding
from recordkit.write.options import Options
from recordkit.write.plan import make_plan
from recordkit.write.run_tasks import Job
from recordkit.write.stage import stage
from recordkit.write.workspace import Workspace

log = logging.getLogger("recordkit")


@dataclass(frozen=True)
class Copy:
    """The records that one version added, in their splits and in order."""

    source: Source
    compressed: bool
    options: dict[str, Any]  # Those with which they were first written.
    losses: Sequence[str]


def write_copies(copies: Sequence[Copy], folder: Location, overwrite: bool) -> Dataset:
    inputs = [path for copy in copies for path in copy.source._traits.inputs]
    with open_runner(None, None, None, None) as runner, holding(folder) as workspace:
        if overwrite:
            workspace.finish_commit()
        else:
            workspace.check_empty()
        workspace.check_replaceable([MANIFEST], inputs)
        workspace.start({"source": "a repair"})
        try:
            draft = _with_copy(None, copies[0], workspace, runner)
            for copy in copies[1:]:
                draft = _with_copy(draft, copy, workspace, runner)
            publish(workspace, draft, inputs)
        except InputError:
            workspace.abandon()
            raise
        return open_folder(workspace.folder)


def _with_copy(
    before: Draft | None, copy: Copy, workspace: Workspace[Any], runner: Runner
) -> Draft:
    compression = "gzip" if copy.compressed else None
    indexed = bool(copy.options.get("text_index")) and not compression
    options = Options(None, 0, None, None, False, None, None, compression, indexed, "skip", None)
    plan, earlier = make_plan(copy.source, options, runner), before.as_earlier if before else None
    for warning in copy.source._traits.warnings:
        log.warning(warning)
    tag = f"{before.manifest.version + 1}@" if before else ""
    staged = stage(Job(plan, workspace, runner, earlier, tag), False)
    written = plan.recorded_options(staged.digest)
    recorded = {key: value for key, value in written.items() if key != GIVEN_SPLITS} | copy.options
    recorded |= {key: written[key] for key in (DIGEST, "compression", "text_index")}
    draft = drafted(plan.layout, recorded, staged.shards, [*copy.losses, *staged.skipped], earlier)
    return replace(draft, moves=(before.moves if before else {}) | draft.moves)
