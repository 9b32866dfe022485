"""Every pair of features works together, or is listed. `crossing.py` says how to add one."""

import inspect

import pytest

import recordkit as rk
from tests.crossed.crossing import (
    AXES,
    LISTED,
    REFUSALS,
    Case,
    all_pairs,
    completed,
    covering_cases,
    run_case,
)

CASES = covering_cases(seed=0)
NO_VIEWS = {
    "show",
    "to_arrow",
    "to_pandas",
    "convert",
    "open",
    "profile",
    "repair",
    "unpair",
    "verify",
}


def marked(case):
    names = case.names
    light = names["framework"] in ("numpy", "indexing") and names["source"] != "hugging_face"
    quick = light and (case.seed < 80 or case.pairs() & LISTED)  # The first cover the most pairs.
    name = "-".join([str(case.seed), *names.values()])
    return pytest.param(case, id=name, marks=[] if quick else [pytest.mark.slow])


@pytest.mark.filterwarnings("ignore:No ccache found")  # Paddle says so when it is imported.
@pytest.mark.parametrize("case", [*map(marked, CASES)])
def test_a_case_agrees_with_the_model(case, tmp_path):
    run_case(case, tmp_path)


def test_every_pair_is_covered_or_listed():
    working = [case for case in CASES if not case.pairs() & LISTED]
    covered = set().union(*(case.pairs() for case in working))
    for pair in {*all_pairs()} - covered - LISTED:  # Then the list must rule out each such case.
        assert not completed(dict(pair), lambda axis, _: AXES[axis]), pair
    assert {entry for pair in covered for entry in pair} == set().union(*all_pairs())
    alone = [case.pairs() & LISTED for case in CASES]
    assert all({pair} in alone for pair in REFUSALS)


def test_listed_pairs_name_real_entries():
    assert not LISTED - {*all_pairs()}


def test_every_public_source_has_an_entry():
    assert not {*rk.sources.__all__} - {*AXES["source"]}


def test_every_public_view_has_an_entry():
    calls = {name for name in rk.__all__ if inspect.isfunction(getattr(rk, name))}
    calls |= {
        name for name, _ in inspect.getmembers(rk.Split, inspect.isfunction) if name[0] != "_"
    }
    assert not calls - NO_VIEWS - {name.partition("_")[0] for name in AXES["view"]}


def test_a_printed_case_is_read_back():
    assert all(Case.parse(str(case)) == case for case in CASES)
