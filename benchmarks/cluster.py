"""Converting from S3 to S3 on Dask, all on this machine."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator

import recordkit as rk
from benchmarks import inputs
from benchmarks.harness import Setting, heading, line
from scripts import servers
from scripts.make_bitmaps import LAYOUT

RECORDS = 15_000
METHODS = "GET", "HEAD", "LIST", "PUT", "POST"


def _counted(name: str, gate: servers.Gate, work: Callable[[], object]) -> str:
    gate.log.clear()
    started = time.perf_counter()
    work()
    seconds, counts = time.perf_counter() - started, Counter(each.method for each in gate.log)
    moved = (
        sum(each.size for each in gate.log if each.user == user) for user in ("worker", "driver")
    )
    sizes = (f"{size / 1e6:,.2f}" for size in moved)
    return line(name, f"{seconds:.1f}", *(counts[method] for method in METHODS), *sizes)


def convert_s3(setting: Setting) -> Iterator[str]:
    (folder := setting.fresh("servers")).mkdir()
    place, files = f"s3://{servers.BUCKET}", inputs.collection(setting, RECORDS)
    with (
        servers.s3_server(folder) as port,
        servers.Gate(port) as gate,
        servers.DaskCluster(folder, servers.s3_settings(gate.server_port, "worker")) as cluster,
    ):

        def convert() -> None:
            source = rk.sources.Binary(f"{place}/raw", layout=LAYOUT)
            options = {"split": "train=1", "scheduler": cluster.address, "progress": False}
            rk.convert(source, f"{place}/out", **options)

        def read() -> None:
            deque(rk.Loader(rk.open(f"{place}/out")["train"], 32, shuffle=True, unpack=False), 0)

        cluster.add_workers(2)
        os.environ.update(servers.s3_settings(gate.server_port, "driver"))
        os.environ.update(RECORDKIT_CACHE=str(setting.fresh("cache")))
        for file in files:
            servers.s3_client(port).put_file(str(file), f"{place}/raw/{file.name}")
        title = f"{RECORDS:,} bitmaps, {sum(map(os.path.getsize, files)) / 1e6:,.0f} MB"
        yield heading(title, "Seconds", *METHODS, "MB moved by workers", "By the caller")
        yield _counted("convert from S3 to S3", gate, convert)
        yield _counted("open, and read an epoch", gate, read)
    setting.fresh("servers"), setting.fresh("cache")
