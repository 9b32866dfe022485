"""Turn a plan into tasks, and run them."""

import os
import shutil
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from recordkit.columns import Ints
from recordkit.order import Stretch
from recordkit.sources.source import Source
from recordkit.tasks import Runner
from recordkit.write.fetch import Fetch
from recordkit.write.options import Options
from recordkit.write.plan import Plan, Pool, ShardSpec
from recordkit.write.scatter import Merge, ScatterTask, Skipped, Stage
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
        # Runs are not synced, so those of an earlier attempt cannot be trusted.
        shutil.rmtree(self.work / "runs", ignore_errors=True)
        runs = self.work / "runs" / os.urandom(4).hex()
        pools = sorted({spec.pool for spec in specs}) if self.scatters else []
        scattered = {number: self._scatter(number, runs) for number in pools}

        def records(spec: ShardSpec) -> Fetch | Merge:
            pool = self.plan.pools[spec.pool]
            if spec.pool not in scattered:
                return self._fetch(pool, pool.members(spec.places))
            stage, skipped = scattered[spec.pool]
            a, b = (
                bisect_left(skipped, (end, "")) for end in (spec.places.start, spec.places.stop)
            )
            return Merge(stage, spec.places, skipped[a:b])

        how = self.options.compression, self.options.text_index, dry
        tasks = (ShardTask(records(s), len(s.places), self.work / s.key, *how) for s in specs)
        total = sum(len(spec.places) for spec in specs)
        receipts = self.runner.run("comparing" if dry else "writing", tasks, total)
        shutil.rmtree(self.work / "runs", ignore_errors=True)
        return receipts

    def _scatter(self, number: int, runs: Path) -> tuple[Stage, Skipped]:
        pool = self.plan.pools[number]
        stage = Stage.first(runs, number, len(pool), self.plan.record_bytes)
        for level in range(stage.passes + 1):
            (runs / str(level)).mkdir(parents=True, exist_ok=True)
        tasks = (
            ScatterTask(self._fetch(pool, Stretch(len(pool), None, members)), places, stage, group)
            for group, (members, places) in enumerate(stage.stretches(pool))
        )
        skipped = sorted(chain.from_iterable(self.runner.run("reading", tasks, len(pool))))
        while stage.level < stage.passes:
            self.runner.run("shuffling", stage.regrouping(), len(pool))
            for path in (runs / str(stage.level)).glob(f"{number}-*"):
                path.unlink()
            stage = stage.next()
        return stage, skipped

    def _fetch(self, pool: Pool, members: Stretch | Ints) -> Fetch:
        plan, skip = self.plan, self.options.on_error == "skip"
        return Fetch(self.source, plan.layout, pool.ranges, members, plan.record_bytes, skip)
