import logging
import os
from pathlib import Path
from types import SimpleNamespace

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import recordkit as rk
from recordkit.cli import main
from scripts import servers

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on test names, and bytes such as gzip's hold the time."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["RECORDKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def only_warnings_logged():
    """A command that an earlier test ran has turned on the notes as well."""
    logging.getLogger("recordkit").setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(request, monkeypatch):
    """No test cuts the power. Those that empty the page cache are marked `syncs`."""
    if not request.node.get_closest_marker("syncs"):
        monkeypatch.setattr(os, "fsync", lambda file: None)
        monkeypatch.setattr("recordkit.storage.local._sync_file_range", None)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data, which the project does not ship")
    return folder


@pytest.fixture(scope="session")
def gate(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as port, servers.Gate(port) as gate:
        yield gate


@pytest.fixture
def s3(gate, monkeypatch, tmp_path_factory):
    """An empty place in the bucket, at `url`. `files` is a stock client that the gate never sees."""
    for name, value in servers.s3_settings(gate.server_port, "driver").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RECORDKIT_CACHE", str(cache := tmp_path_factory.mktemp("cache")))
    gate.log.clear()
    url, files = f"s3://{servers.BUCKET}/{os.urandom(4).hex()}", servers.s3_client(gate.target)

    def put(folder, name):
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        files.pipe(
            {f"{url}/{name}/{path.relative_to(folder)}": path.read_bytes() for path in paths}
        )
        return f"{url}/{name}"

    def content(place):
        keys = set(files.find(place)) - {place[5:]}  # SeaweedFS lists an empty folder as a file.
        keys -= {f"{place[5:]}/recipe.json"}  # As `folder_bytes` does.
        return {key.removeprefix(place[5:] + "/"): files.cat_file(key) for key in keys}

    yield SimpleNamespace(url=url, files=files, gate=gate, cache=cache, put=put, content=content)
    gate.refuse = lambda _: None


@pytest.fixture(scope="session")
def cluster(gate, tmp_path_factory):
    settings = servers.s3_settings(gate.server_port, "worker")
    with servers.DaskCluster(tmp_path_factory.mktemp("dask"), settings) as cluster:
        cluster.workers = cluster.add_workers(2)
        yield cluster


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that need servers are slow, and share one process, so that the servers start once.

    The files with the longest tests come first, so that no process is left with one at the end.
    """
    longest = (
        "test_demo",
        "test_train",
        "test_examples",
        "test_keras",
        "test_lightning",
        "test_docs",
    )
    items.sort(key=lambda item: item.path.stem not in longest)
    for item in items:
        if "gate" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("servers"))
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns the exit code, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def new_folder(tmp_path_factory):
    """Make a fresh folder: property tests need one for each example."""
    return lambda: tmp_path_factory.mktemp("case")


@pytest.fixture
def numbered(new_folder):
    """Make a split whose field `id` is the record's number."""

    def make(count, **options):
        arrays = {
            "id": np.arange(count),
            "pixels": np.arange(count * 6).astype("u1").reshape(-1, 6),
        }
        return rk.convert(arrays, new_folder(), split="train=1", shuffle=False, **options)["train"]

    return make
