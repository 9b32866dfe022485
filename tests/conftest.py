import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import recordkit as rk
from recordkit.cli import main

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


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data, which the project does not ship")
    return folder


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
