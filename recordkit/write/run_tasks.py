"""Turn a plan into tasks, and run them."""

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from recordkit.columns import Ints
from recordkit.parallel.runner import Call, Runner
from recordkit.parallel.sharing import shared_with_workers
from recordkit.permutation import Stretch
from recordkit.storage.medium import Medium, medium_of
from recordkit.storage.paths import Location, remove_tree
from recordkit.write.checks.findings import samplings
from recordkit.write.commit import Earlier, shard_stem
from recordkit.write.divide import Pool
from recordkit.write.plan import Plan, ShardSpec
from recordkit.write.scatter.stages import Merge, Skipped, Stage, scatter
from recordkit.write.shard_task import Receipt, ShardTask, check_receipt
from recordkit.write.take_rows import Fetch
from recordkit.write.workspace import Workspace


@dataclass(frozen=True)
class Job:
    """A planned conversion, and where it stages shards."""

    plan: Plan
    workspace: Workspace[Any]
    runner: Runner
    earlier: Earlier | None = None  # The dataset that it adds to.
    tag: str = ""  # Tells its staged files from those of other jobs in the same commit.

    @cached_property
    def _medium(self) -> Medium:
        """Where tasks read the source from. Workers get a stream's spool through the output."""
        spooled = self.plan.source._traits.is_spooled and self.runner.executor
        return medium_of(
            *self.plan.source._traits.inputs, *([self.workspace.work] if spooled else [])
        )

    @property
    def scatters(self) -> bool:
        """Whether the records pass through runs, which take as much room as the shards."""
        far = self._medium.has_latency and self.plan.source._traits.is_spooled
        return self.plan.options.shuffle and (self.plan.source._traits.slow_to_seek or far)

    @cached_property
    def planned_names(self) -> dict[ShardSpec, str]:
        """The name of each shard, less its ending, unless some shard turns out empty."""
        counts = Counter(spec.split for spec in self.plan.shards)
        return {
            s: shard_stem(s.split, s.number, counts[s.split], self.earlier)
            for s in self.plan.shards
        }

    def _key(self, spec: ShardSpec) -> str:
        """Return the shard's name while it is staged."""
        return f"{self.tag}{spec.split}-{spec.number:05d}"

    def _receipt(self, spec: ShardSpec) -> Location:
        path: Location = self.workspace.work / f"{self._key(spec)}.receipt"
        return path

    def finished(self) -> dict[ShardSpec, Receipt]:
        """Return the shards that an earlier run staged whole."""
        names = {path.name for path in self.workspace.work.iterdir()}
        specs = [spec for spec in self.plan.shards if self._receipt(spec).name in names]
        staging, counts = self.workspace.staging, {spec: len(spec.places) for spec in specs}
        tasks = [Call(n, check_receipt, self._receipt(s), staging, n) for s, n in counts.items()]
        receipts = self.runner.run("checking", tasks, sum(map(len, tasks)))
        return {spec: receipt for spec, receipt in zip(specs, receipts, strict=True) if receipt}

    def write(self, specs: Sequence[ShardSpec], dry: bool = False) -> list[Receipt]:
        """Stage these shards; or, if `dry`, only work out what they would be."""
        work = self.workspace.work
        remove_tree(work / "runs")  # They are not synced, so earlier ones cannot be trusted.
        with shared_with_workers(self.runner, work, self.plan.source, self.plan.layout):
            receipts = self._write(specs, dry, work / "runs" / os.urandom(4).hex())
        remove_tree(work / "runs")
        return receipts

    def _write(self, specs: Sequence[ShardSpec], dry: bool, runs: Location) -> list[Receipt]:
        pools = sorted({spec.pool for spec in specs}) if self.scatters else []
        scattered = {number: self._scatter(number, runs) for number in pools}
        sampled = {} if dry else samplings(self.plan)

        def records(spec: ShardSpec) -> Fetch | Merge:
            pool = self.plan.pools[spec.pool]
            if spec.pool not in scattered:
                return self._fetch(pool, pool.members(spec.places))
            stage, skipped = scattered[spec.pool]
            a, b = (
                bisect_left(skipped, (end, "")) for end in (spec.places.start, spec.places.stop)
            )
            return Merge(stage, spec.places, skipped[a:b])

        def task(spec: ShardSpec) -> ShardTask:
            stem: Location = self.workspace.stem(self._key(spec), self.planned_names[spec])
            how = (
                self.plan.options.compression,
                self.plan.options.text_index,
                dry,
                sampled.get(spec),
            )
            return ShardTask(records(spec), len(spec.places), stem, self._receipt(spec), *how)

        total = sum(len(spec.places) for spec in specs)
        return self.runner.run("comparing" if dry else "writing", map(task, specs), total)

    def _scatter(self, number: int, runs: Location) -> tuple[Stage, Skipped]:
        pool = self.plan.pools[number]
        stage = _begun(Stage.first(runs, number, len(pool), self.plan.record_bytes))
        tasks = (
            Call(
                len(part), scatter, self._fetch(pool, Stretch(len(pool), None, part)), to, stage, n
            )
            for n, (part, to) in enumerate(stage.stretches(pool))
        )
        skipped = sorted(chain.from_iterable(self.runner.run("reading", tasks, len(pool))))
        while stage.level < stage.passes:
            following = _begun(stage.next())
            self.runner.run("shuffling", stage.regrouping(), len(pool))
            remove_tree(stage.place)
            stage = following
        return stage, skipped

    def _fetch(self, pool: Pool, members: Stretch | Ints) -> Fetch:
        plan, skip = self.plan, self.plan.options.on_error == "skip"
        chunk = self._medium.read_bytes
        return Fetch(
            self.plan.source, plan.layout, pool.ranges, members, plan.record_bytes, skip, chunk
        )


def _begun(stage: Stage) -> Stage:
    stage.place.mkdir(parents=True)
    return stage
