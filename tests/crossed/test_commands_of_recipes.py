"""For each source, `info --command` makes the same shards again, or says that no command can."""

import shlex

import pytest

import recordkit as rk
from tests.crossed.crossing import AXES, completed
from tests.crossed.source_entries import SOURCES
from tests.crossed.world import World
from tests.oracles import folder_bytes

IN_PYTHON = {"Records", "Source", "arrow", "batches", "dict", "hugging_face", "pandas", "polars"}
IN_PYTHON |= {"split"}
MARKS = {"hugging_face": [pytest.mark.slow]}


@pytest.mark.parametrize("name", [pytest.param(n, marks=MARKS.get(n, [])) for n in SOURCES])
def test_the_printed_command_gives_the_same_shards(name, cli, tmp_path, monkeypatch):
    names = completed({"source": name}, lambda axis, _: AXES[axis])
    world = World({axis: AXES[axis][entry] for axis, entry in names.items()}, 0, tmp_path)
    first = rk.convert(world.first.source(), world.path, **world.options).path
    status, printed, errors = cli("info", first, "--command")
    if name in IN_PYTHON:
        assert (status, printed) == (1, "") and "its source was a Python" in errors
        return
    assert status == 0, errors
    expected = folder_bytes(first.rename(tmp_path / "first"))
    monkeypatch.chdir("/")
    status, _, errors = cli(*shlex.split(printed)[1:])
    assert status == 0, errors
    assert folder_bytes(first) == expected
    assert "nothing was changed" in cli(*shlex.split(printed)[1:], "--if-changed")[1]
