"""The package's files can be read one at a time, from the bottom up."""

from graphlib import TopologicalSorter
from importlib import import_module

import click
import grimp

from recordkit.cli.commands import COMMANDS
from tests.oracles import ROOT, run_python


def test_no_files_import_each_other_in_a_cycle():
    """Imports inside functions count, and so do those for type checking."""
    graph = grimp.build_graph("recordkit", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # Its error lists a cycle.
    assert order.index("recordkit.dataset.split") < order.index("recordkit.loader.loader")


def test_help_imports_no_numpy_and_names_are_there_when_they_are_used():
    script = """
import contextlib, sys, recordkit as rk, recordkit.cli
with contextlib.suppress(SystemExit):
    recordkit.cli.main(["--help"])
assert "numpy" not in sys.modules
import recordkit.repair
from recordkit import *
assert rk.verify is verify and callable(verify) and callable(repair) and "convert" in dir(rk)
assert rk.transforms.Normalize and sources.Csv and not hasattr(rk, "nothing")
"""
    assert "verify" in run_python("-c", script)


def test_each_command_is_listed():
    for file in (ROOT / "recordkit/cli").glob("[a-z]*.py"):
        command = getattr(import_module(f"recordkit.cli.{file.stem}"), file.stem, None)
        assert isinstance(command, click.Command) == (file.stem in COMMANDS), file
