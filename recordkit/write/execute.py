"""Turn a plan into tasks, and run them."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from recordkit.columns import Ints
from recordkit.order import Stretch
from recordkit.sources.source import Source
from recordkit.tasks import Runner
from recordkit.write.fetch import Fetch
from recordkit.write.options import Options
from recordkit.write.plan import Plan, Pool, ShardSpec
from recordkit.write.scatter import Merge, ScatterTask, records_in_a_run, run_path, run_places
from recordkit.write.task import Receipt, ShardTask


@dataclass(frozen=True)
class Job:
    """A planned conversion, and the work folder in which it stages shards."""

    source: Source
    plan: Plan
    options: Options
    work: Path
    runner: Runner

    @property
    def scatters(self) -> bool:
        """Whether the records pass through runs, which take as much room as the shards."""
        return self.source._traits.slow_to_seek and self.options.shuffle

    def write(self, specs: Sequence[ShardSpec], dry: bool = False) -> list[Receipt]:
        """Stage these shards; or, if `dry`, only work out what they would be."""
        runs = self.work / "runs"
        if self.scatters:
            # Runs are not synced, so those of an earlier attempt cannot be trusted.
            shutil.rmtree(runs, ignore_errors=True)
            runs.mkdir()
            pools = sorted({spec.pool for spec in specs})
            total = sum(len(self.plan.pools[number]) for number in pools)
            self.runner.run("reading", self._scatter_tasks(pools, runs), total)
        tasks = (
            ShardTask(
                self._records(spec, runs),
                len(spec.places),
                self.work / spec.key,
                self.options.compression,
                self.options.text_index,
                dry,
            )
            for spec in specs
        )
        total = sum(len(spec.places) for spec in specs)
        receipts = self.runner.run("comparing" if dry else "writing", tasks, total)
        shutil.rmtree(runs, ignore_errors=True)
        return receipts

    def _scatter_tasks(self, pools: list[int], runs: Path) -> Iterator[ScatterTask]:
        for number in pools:
            pool = self.plan.pools[number]
            for run, (members, places) in enumerate(run_places(pool, self.plan.record_bytes)):
                fetch = self._fetch(pool, Stretch(len(pool), None, members))
                yield ScatterTask(fetch, places, run_path(runs, number, run))

    def _records(self, spec: ShardSpec, runs: Path) -> Fetch | Merge:
        pool, size = self.plan.pools[spec.pool], self.plan.record_bytes
        if self.scatters:
            count = -(-len(pool) // records_in_a_run(size))
            return Merge(runs, spec.pool, count, spec.places, size)
        return self._fetch(pool, pool.members(spec.places))

    def _fetch(self, pool: Pool, members: Stretch | Ints) -> Fetch:
        plan, skip = self.plan, self.options.on_error == "skip"
        return Fetch(self.source, plan.layout, pool.ranges, members, plan.record_bytes, skip)
