"""A real `dask scheduler` with two `dask worker` processes."""

import itertools
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recordkit as rk
from recordkit.demo import data
from recordkit.parallel.runner import Runner
from recordkit.write.options import Options
from recordkit.write.plan import make_plan
from scripts import servers
from scripts.make_bitmaps import LAYOUT, write_collection
from tests.oracles import every_kind, flip, folder_bytes

COMMANDS = {
    "mnist": "mnist {}",
    "pairs": "stego --cover {}/cover --stego {}/stego",
    "bitmaps": f"binary {{}} --layout {LAYOUT}",
}
WRITERS = {
    "mnist": lambda folder: data.write_digits(folder, 6000, 1000),
    "pairs": lambda folder: data.write_pairs(folder, {"train": 40}, 64),
    "bitmaps": lambda folder: write_collection(folder, 200),
}


def command(kind, place, out):
    words = [word.replace("{}", str(place)) for word in COMMANDS[kind].split()]
    return ["convert", *words, "-o", str(out), "--shards", "8"]


def is_shard_upload(request):
    return request.method == "PUT" and request.path.endswith(".tfrecord")


@pytest.fixture
def prepared(s3, cli, tmp_path):
    """Return the command that converts from S3 to S3, and the files of a local conversion."""

    def prepare(kind, raw=None):
        if not raw:
            WRITERS[kind](raw := tmp_path / "raw")
        assert cli(*command(kind, raw, tmp_path / "local"))[0] == 0
        return command(kind, s3.put(raw, "raw"), f"{s3.url}/out"), folder_bytes(tmp_path / "local")

    return prepare


@pytest.mark.slow
@pytest.mark.parametrize("kind", COMMANDS)
def test_s3_to_s3_gives_the_local_bytes(s3, cluster, cli, prepared, kind):
    arguments, expected = prepared(kind)
    code, _, errors = cli(*arguments, "--scheduler", cluster.address, "--progress")
    assert code == 0 and "writing" in errors, errors
    assert s3.content(f"{s3.url}/out") == expected
    moved = [r for r in s3.gate.log if r.method in ("GET", "PUT")]
    assert sum(r.size for r in moved if r.user == "driver") < sum(map(len, expected.values())) / 4
    assert not any(cluster.client.run(lambda: "tensorflow" in sys.modules).values())
    assert cli("verify", f"{s3.url}/out", "--scheduler", cluster.address)[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", COMMANDS)
def test_also_with_a_worker_killed_and_requests_refused(s3, cluster, cli, prepared, kind):
    arguments, expected = prepared(kind)
    requests, uploads, refused = (
        itertools.count(),
        itertools.count(),
        itertools.cycle([503, 0, 500]),
    )
    victim = cluster.workers.pop(0)

    def trouble(request):
        if is_shard_upload(request) and next(uploads) == 4:
            victim.kill()
        return next(refused) if next(requests) % 25 == 3 else None

    s3.gate.refuse = trouble
    code, _, errors = cli(*arguments, "--scheduler", cluster.address)
    killed, s3.gate.refuse = victim.poll() is not None, lambda _: None
    cluster.workers += cluster.add_workers(1)
    assert code == 0 and killed, errors
    assert s3.content(f"{s3.url}/out") == expected


@pytest.mark.slow
def test_real_mnist_and_real_pairs(real_data, s3, cluster, cli, prepared, tmp_path):
    arguments, expected = prepared("mnist", real_data / "mnist")
    assert cli(*arguments, "--scheduler", cluster.address)[0] == 0
    assert s3.content(f"{s3.url}/out") == expected
    raw = real_data / "stego/dde512"
    for place, out in (raw, tmp_path / "pairs"), (s3.put(raw, "dde"), f"{s3.url}/pairs"):
        elsewhere = ["--scheduler", cluster.address] * (place != raw)
        assert cli(*command("pairs", place, out), *elsewhere)[0] == 0
    assert s3.content(f"{s3.url}/pairs") == folder_bytes(tmp_path / "pairs")


@pytest.mark.slow
def test_a_lost_driver_resumes(s3, cluster, cli, prepared):
    arguments, expected = prepared("mnist")
    arguments, uploads = [*arguments, "--scheduler", cluster.address], itertools.count()
    with subprocess.Popen([sys.executable, "-m", "recordkit", *arguments]) as driver:
        s3.gate.refuse = lambda r: (
            driver.kill() if is_shard_upload(r) and next(uploads) == 5 else None
        )
    assert "unfinished" in cli("info", f"{s3.url}/out")[2]
    servers.wait_until(
        lambda: not any(cluster.client.run(lambda dask_worker: dask_worker.active_keys).values())
    )
    s3.gate.log.clear()
    assert cli(*arguments, "--resume")[0] == 0
    assert s3.content(f"{s3.url}/out") == expected
    assert 0 < sum(map(is_shard_upload, s3.gate.log)) <= 6


@pytest.mark.slow
@pytest.mark.parametrize("pure", [False, True])
def test_the_drivers_own_data_reaches_workers_through_the_output(s3, cluster, tmp_path, pure):
    records = rk.sources.Records({"n": n, "list": [1.5] * n} for n in range(200))
    arrays = {"x": np.arange(9000).reshape(-1, 9), "y": np.arange(1000) % 3}
    for number, (source, options) in enumerate([(records, {}), (arrays, {"stratify": "y"})]):
        expected = folder_bytes(
            rk.convert(source, tmp_path / f"{number}", shards=3, **options).path
        )
        options |= {"shards": 3, "executor": cluster.client.get_executor(pure=pure)}
        assert folder_bytes(rk.convert(source, tmp_path / f"d{number}", **options).path) == expected
        assert s3.content(str(rk.convert(source, f"{s3.url}/{number}", **options).path)) == expected
    flip(next((tmp_path / "d1").glob("eval*.tfrecord")), 30)
    assert len(rk.verify(tmp_path / "d1", executor=options["executor"])) == 1


@pytest.mark.slow
def test_a_bad_record_on_a_worker_gets_the_local_message(s3, cluster):
    source = rk.sources.Arrays({"x": np.array([7] + [1] * 40)[:, None]}, bits="x")
    with pytest.raises(rk.InputError, match="Record 0 of the source"):
        rk.convert(source, s3.url, shards=20, shuffle=False, scheduler=cluster.address)
    assert s3.content(s3.url) == {}


@pytest.mark.slow
def test_a_worker_that_cannot_see_the_input_is_reported_first(s3, cluster, cli, prepared):
    arguments, _ = prepared("bitmaps")
    s3.gate.refuse = lambda r: 403 if r.user == "worker" and "/raw/" in r.path else None
    code, _, errors = cli(*arguments, "--scheduler", cluster.address)
    assert code == 1 and "cannot see s3://" in errors and "tcp://127.0.0.1" in errors
    assert not any(r.user == "worker" and r.method == "PUT" for r in s3.gate.log)


def test_a_worker_with_another_version_is_reported_first(cluster, tmp_path):
    def pretend(version):
        __import__("recordkit").__version__ = version

    worker = min(cluster.client.nthreads())
    cluster.client.run(pretend, "0.0.9", workers=[worker])
    try:
        with pytest.raises(rk.RecordkitError, match=f"{worker} has recordkit 0.0.9"):
            rk.convert({"x": np.arange(99)}, tmp_path, scheduler=cluster.address)
    finally:
        cluster.client.run(pretend, rk.__version__)
    assert not list(tmp_path.rglob("*.tfrecord"))


@pytest.mark.slow
def test_a_lost_scheduler_ends_in_a_message(tmp_path):
    with servers.DaskCluster(tmp_path, {}) as cluster:
        cluster.client.close()
        arguments = "-m", "recordkit", "convert", "arrays", "x.npy", "-o", "out"
        np.save(tmp_path / "x.npy", np.arange(9))
        with subprocess.Popen(
            [sys.executable, *arguments, "--scheduler", cluster.address],
            cwd=tmp_path,
            env=os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"},
            stderr=subprocess.PIPE,
            text=True,
        ) as driver:
            assert "no workers yet" in driver.stderr.readline()
            cluster.scheduler.kill()
            errors = driver.stderr.read()
    assert driver.returncode == 1 and "--resume" in errors and "Traceback" not in errors


class Twice(ThreadPoolExecutor):
    """Pickles each task and runs it twice at once. It notes their sizes, and how many wait."""

    sizes, waiting, most = (), 0, 0

    def submit(self, task):
        def both():
            with ThreadPoolExecutor(2) as pair:
                first, second = pair.map(lambda _: pickle.loads(packed)(), range(2))
            assert first == second
            with self.lock:
                self.waiting -= 1
            return second

        packed = pickle.dumps(task)
        with vars(self).setdefault("lock", threading.Lock()):
            self.sizes, self.waiting = (*self.sizes, len(packed)), self.waiting + 1
            self.most = max(self.most, self.waiting)
        return super().submit(both)


@pytest.mark.slow
def test_tasks_are_small_bounded_and_harmless_when_run_twice(tmp_path):
    source = every_kind(300)
    with Twice(1) as executor:
        twice = rk.convert(source, tmp_path / "a", shards=300, executor=executor)
    assert folder_bytes(twice.path) == folder_bytes(
        rk.convert(source, tmp_path / "b", shards=300).path
    )
    assert max(executor.sizes) < 2000 < len(pickle.dumps(source)) and executor.most <= 256


def test_a_plan_for_a_billion_records_holds_no_list_of_them():
    source = rk.sources.Arrays({"x": np.broadcast_to(np.uint8(0), 10**9)})
    options = Options({"train": None}, 0, None, None, True, 10_000, None, None, False, "fail", None)
    tracemalloc.start()
    plan = make_plan(source, options, Runner(1, None, False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [len(shard.places) for shard in plan.shards] == [100_000] * 10_000 and peak < 20_000_000


@pytest.mark.parametrize("address", ["", "nonsense://x", "tcp://", "tcp://me:word@127.0.0.1:1"])
def test_a_wrong_address_is_a_wrong_call(cli, tmp_path, address):
    code, _, errors = cli("verify", tmp_path, "--scheduler", address)
    assert code == 2 and "tcp://HOST:PORT" in errors and "word" not in errors
