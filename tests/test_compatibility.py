"""What a release stored still opens, and what it offered is still there.

Nothing in golden/ may be rewritten: a new release or format version adds a folder beside the old.
Lines are only ever added to public.txt.
"""

import inspect
import json
import re
import shutil
from datetime import date
from importlib import import_module
from itertools import chain
from pathlib import Path

import click
import pytest

import recordkit as rk
import recordkit.tensorflow as rktf
from recordkit.cli import recordkit
from tests import golden_cases
from tests.oracles import as_lists, folder_bytes, ids, run_python

HERE = Path(__file__).parent
INHERITED = {"Arrays": ("take", "fingerprint")}  # Pinned, and defined in a private base class.
DATASETS = sorted(path.parent for path in HERE.glob("golden/*/*/manifest.json"))
RELEASE = HERE / "golden/release-0.4.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


def as_text(batches):
    return [repr({name: as_lists(batch[name]) for name in sorted(batch)}) for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("folder", DATASETS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_golden_dataset_opens_whole(folder):
    assert rk.verify(folder) == []
    split, expected = (
        rk.open(folder)["train"],
        folder.with_suffix(".txt").read_text("utf-8").splitlines(),
    )
    assert as_text(rk.Loader(split, 1)) == as_text(rktf.load(split, 1, engine="graph")) == expected


@pytest.mark.parametrize("name", ["fixed", "general"])
def test_the_same_records_are_still_written_with_the_same_bytes(tmp_path, name):
    golden = rk.open(HERE / "golden/v1" / name)
    source = rk.sources.Records(golden["train"], schema=golden.schema)
    written = folder_bytes(
        rk.convert(source, tmp_path, split="train=1", shuffle=False, shards=2).path
    )
    shards = {
        name: data for name, data in folder_bytes(golden.path).items() if name.startswith("train")
    }
    assert shards.items() <= written.items()


@pytest.mark.parametrize("name", ["fixed", "gzip"])
def test_a_golden_state_resumes(name):
    saved = json.loads((HERE / f"golden/v1/{name}-state.json").read_text())
    loader = rk.Loader(rk.open(HERE / "golden/v1" / name)["train"], 2, shuffle=True, seed=7)
    loader.load_state_dict(saved["state"])
    assert [ids(loader), ids(loader)] == saved["epochs"]


def test_a_golden_dataset_keeps_its_versions_and_its_notes():
    tables = [rk.open(HERE / "golden/v1/appended", version=n)["train"].to_arrow() for n in (1, 2)]
    rows = [{"day": date(2024, 2, n), "meta": {"id": n}, "kind": "ab"[n > 2]} for n in (1, 2, 3)]
    assert [table.to_pylist() for table in tables] == [rows[:2], rows]


@pytest.mark.parametrize("name", golden_cases.DATASETS)
def test_a_released_dataset_gives_the_rows_that_it_gave(name):
    assert golden_cases.contents(RELEASE / name)[0] == EXPECTED["datasets"][name]["rows"]


def appended(name, tmp_path):
    folder, (source, _) = (
        shutil.copytree(RELEASE / name, tmp_path / name),
        golden_cases.DATASETS[name],
    )
    rk.convert(source(RELEASE / "inputs", "more"), folder, append=True)
    assert rk.verify(folder) == []
    return golden_cases.contents(folder)


@pytest.mark.parametrize("name", ["grouped", "shorter-side", "features", "table"])
def test_a_released_dataset_takes_an_append_as_it_did(tmp_path, name):
    (rows, files), expected = appended(name, tmp_path), EXPECTED["datasets"][name]
    if name == "shorter-side":  # The bytes of a new JPEG depend on the encoder's release.
        rows, before = (
            {
                split: [re.findall(r"\d+\.png|'label': '\w+", row) for row in part]
                for split, part in each.items()
            }
            for each in (rows, expected["rows_after_append"])
        )
        assert rows == before
        assert {min(row["image"].shape[:2]) for row in rk.open(tmp_path / name)["train"]} == {8}
    else:
        assert (rows, files) == (expected["rows_after_append"], expected["files_after_append"])


def test_a_released_stratified_dataset_takes_an_append_and_moves_no_record(tmp_path):
    (rows, _), expected = appended("stratified", tmp_path), EXPECTED["datasets"]["stratified"]
    for split, before in expected["rows"].items():
        assert rows[split][: len(before)] == before != rows[split]
    assert sorted(chain(*rows.values())) == sorted(chain(*expected["rows_after_append"].values()))


@pytest.mark.parametrize("pickled", [False, True], ids=["made-again", "pickled"])
@pytest.mark.parametrize("name", EXPECTED["views"])
def test_a_released_view_keeps_its_order_and_its_state_resumes(name, pickled):
    (view, shuffle), saved = golden_cases.views(RELEASE)[name], EXPECTED["views"][name]
    view = golden_cases.unpickle(RELEASE, name) if pickled else view
    fresh, resumed = (golden_cases.loader_of(view, shuffle) for _ in range(2))
    resumed.load_state_dict(saved["state"])
    rest, following = saved["epochs"]
    assert golden_cases.two_epochs(resumed) == [rest, following]
    assert golden_cases.two_epochs(fresh) == [saved["begun"] + rest, following]


def parameters(name, function):
    """Yield a line for each parameter, so that adding one changes no other."""
    yield name
    for number, each in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if each.kind == each.KEYWORD_ONLY else number
        yield f"{name} {place} {each.replace(annotation=each.empty)}"


def flags(name, command):
    yield name
    for each in command.params:
        default = each.default if isinstance(each.default, str | int | float) else None
        choices = getattr(each.type, "choices", None) or [""]
        for spelling in each.opts + each.secondary_opts:
            yield from (
                f"{name} {spelling} default={default} {choice}".strip() for choice in choices
            )
    for child in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from flags(f"{name} {child}", command.get_command(None, child))


def surface():
    for module in ("", ".sources", ".transforms", ".tensorflow", ".torch", ".paddle"):
        package = import_module(f"recordkit{module}")
        for name in package.__all__:
            value, path = getattr(package, name), f"recordkit{module}.{name}"
            if (
                inspect.ismodule(value)
                or (inspect.isclass(value) and issubclass(value, Exception))
                or name in ("Dataset", "Split")
            ):
                yield path
            else:
                yield from parameters(path, value)
            members = dict(vars(value)) if inspect.isclass(value) else {}
            members |= {key: getattr(value, key) for key in INHERITED.get(name, ())}
            for key, member in members.items():
                member = getattr(member, "__func__", member)
                if not key.startswith("_"):
                    yield from (
                        parameters(f"{path}.{key}", member)
                        if callable(member)
                        else [f"{path}.{key}"]
                    )
    yield from flags("recordkit", recordkit)


@pytest.mark.slow
def test_the_public_names_signatures_and_flags_are_the_pinned_ones():
    script = "from tests.test_compatibility import surface; print(*surface(), sep='\\n')"
    assert set(run_python("-c", script).splitlines()) == set(
        (HERE / "public.txt").read_text().splitlines()
    )
