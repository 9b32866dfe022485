"""Dask, S3 and planning, all on this machine: python -m benchmarks.cluster WORK"""

import os
import resource
import sys
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import recordkit as rk
from benchmarks import inputs
from benchmarks.harness import HEADER, Setting, row, take_turns, timed
from recordkit.parallel.runner import Runner
from recordkit.parallel.workers import dumps
from recordkit.storage.url import Url
from recordkit.write.options import Options
from recordkit.write.plan import make_plan
from recordkit.write.scatter.stages import Stage
from scripts import servers
from scripts.make_bitmaps import LAYOUT


def planning() -> None:
    """Plan a billion records, and make and pickle what each shard's task is told of its rows."""
    started = time.perf_counter()
    source = rk.sources.Arrays({"x": np.broadcast_to(np.uint8(0), 10**9)})
    options = Options({"train": None}, 0, None, None, True, 10_000, None, None, False, "fail", None)
    plan = make_plan(source, options, Runner(1, None, False))
    for spec in plan.shards:
        dumps(plan.pools[spec.pool].members(spec.places), None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    seconds = time.perf_counter() - started
    print(
        f"Planning {len(plan):,} records into {len(plan.shards):,} shards: {seconds:.2f} s, {peak:.0f} MB"
    )
    stage = Stage.first(Url.parse("s3://any"), 0, 10**14 // 64_056, 64_113)
    print(
        f"100 TB of bitmaps: {stage.groups:,} runs, {stage.passes} further passes, fan {stage.fan}"
    )


def beside_threads(setting: Setting, cluster: servers.DaskCluster) -> None:
    files = inputs.collection(setting)
    megabytes = sum(file.stat().st_size for file in files) / 1e6

    def convert(**where: object) -> float:
        out, source = setting.fresh("written"), rk.sources.Binary(files, layout=LAYOUT)
        os.sync()
        return timed(lambda: rk.convert(source, out, progress=False, **where), megabytes)

    peer = "two local workers"
    contenders = {
        "recordkit": lambda: convert(scheduler=cluster.address),
        peer: lambda: convert(workers=2),
    }
    rates = take_turns(contenders, setting.repeats)
    setting.fresh("written")
    print(
        HEADER,
        row("6.4 GB of bitmaps on two Dask workers", rates, peer, 0.77, unit="MB/s"),
        sep="\n",
    )


@contextmanager
def counting(what: str, gate: servers.Gate) -> Iterator[None]:
    gate.log.clear()
    started = time.perf_counter()
    yield
    counts, moved = Counter(request.method for request in gate.log), Counter()
    for request in gate.log:
        moved[f"{request.user} {'up' if request.method == 'PUT' else 'down'}"] += request.size
    sizes = ", ".join(f"{name} {size / 1e6:,.2f} MB" for name, size in sorted(moved.items()))
    print(f"{what}: {time.perf_counter() - started:.0f} s; {dict(counts)}; {sizes}", flush=True)


def requests(setting: Setting, cluster: servers.DaskCluster, gate: servers.Gate) -> None:
    os.environ.update(servers.s3_settings(gate.server_port, "driver"))
    os.environ.update(RECORDKIT_CACHE=str(setting.fresh("cache")), RECORDKIT_CACHE_SIZE="1GB")
    place = f"s3://{servers.BUCKET}"
    for file in inputs.collection(setting)[:6]:
        servers.s3_client(gate.target).put_file(str(file), f"{place}/raw/{file.name}")
    with counting("Convert 30,000 bitmaps from S3 to S3", gate):
        source = rk.sources.Binary(f"{place}/raw", layout=LAYOUT)
        rk.convert(
            source, f"{place}/out", split="train=1", scheduler=cluster.address, progress=False
        )
    with counting("Open them and read an epoch through a cache of 1 GB", gate):
        deque(rk.Loader(rk.open(f"{place}/out")["train"], 32, shuffle=True, unpack=False), 0)


def main(work: Path) -> None:
    setting = Setting(work, work, 3)
    planning()
    (folder := setting.fresh("servers")).mkdir(parents=True)
    with (
        servers.s3_server(folder) as port,
        servers.Gate(port) as gate,
        servers.DaskCluster(folder, servers.s3_settings(gate.server_port, "worker")) as cluster,
    ):
        cluster.add_workers(2)
        beside_threads(setting, cluster)
        requests(setting, cluster, gate)
    setting.fresh("servers"), setting.fresh("cache")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
