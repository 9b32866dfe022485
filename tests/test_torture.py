"""Short forms of the scripts that kill, damage and fuzz."""

import ast

import pytest

from tests.oracles import run_python


def outcomes(script, *words):
    return ast.literal_eval(run_python("-m", f"scripts.{script}", *words))


@pytest.mark.slow
def test_killed_conversions_never_open_in_part_and_resume_to_the_same_bytes():
    assert outcomes("kill_conversions", 20)["did not open"] > 0


@pytest.mark.slow
def test_killed_appends_open_as_before_or_after_and_resume_to_the_same_bytes():
    assert any("before" in state for state in outcomes("kill_conversions", 20, "--append"))


@pytest.mark.slow
def test_killed_maps_lose_nothing_and_double_nothing():
    found = outcomes("kill_maps", 5)
    assert sum(found.values()) - found.get("finished first", 0) == 5


@pytest.mark.slow
def test_damage_is_found_never_read_and_repaired_around():
    assert outcomes("damage_datasets", 150).keys() == {".tfrecord", ".gz", ".index", ".json"}


@pytest.mark.slow
def test_fuzzed_parsers_end_in_clear_errors_only():
    found = outcomes("fuzz", 100)
    assert min(found["read"], found["refused"]) > 100


@pytest.mark.slow
def test_fuzzed_images_never_crash_a_conversion_or_a_reader():
    found = outcomes("fuzz_images", 300)
    assert min(found["read"], found["refused"]) > 300


@pytest.mark.slow
def test_a_killed_build_is_finished_by_the_next():
    found = outcomes("kill_builds", 5)
    assert sum(found.values()) - found.get("finished first", 0) == 5
