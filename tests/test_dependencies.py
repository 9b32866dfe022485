"""pyproject.toml, the table in docs/development.md and the source's imports agree."""

import re
import sys

import grimp
import pytest
from packaging.requirements import Requirement

from scripts import requirements
from tests.oracles import ROOT, run_python

PROJECT = requirements.PYPROJECT["project"]
EXTRAS = {name: lines for name, lines in PROJECT["optional-dependencies"].items() if name != "dev"}
DECLARED = {
    requirements.name_of(line): extra
    for extra, lines in {"": PROJECT["dependencies"], **EXTRAS}.items()
    for line in lines
}
PACKAGE_OF = {
    "PIL": "pillow",
    "distributed": "dask",
    "google_crc32c": "google-crc32c",
    "paddle": "paddlepaddle",
    "yaml": "pyyaml",
}
# fsspec finds the stores' clients by a URL, Paddle needs setuptools, and jpeglib is loaded by ctypes.
NEVER_IMPORTED = {"s3fs", "gcsfs", "setuptools", "jpeglib"}


def test_the_table_has_each_dependency_with_its_extra():
    section = (ROOT / "docs/development.md").read_text().split("\n## Dependencies\n")[1]
    rows = re.findall(r"^\| `(.+?)` \|(.*?)\| \S.*\|$", section.split("\n## ")[0], re.MULTILINE)
    assert {name: extra.strip(" `") for name, extra in rows} == DECLARED


def test_what_is_imported_is_declared_and_what_is_declared_is_used():
    graph = grimp.build_graph("recordkit", include_external_packages=True, cache_dir=None)
    modules = {name.partition(".")[0] for name in graph.modules} - sys.stdlib_module_names
    imported = {PACKAGE_OF.get(name, name) for name in modules - {"recordkit"}}
    assert imported | NEVER_IMPORTED == set(DECLARED)


def test_each_dependency_is_pinned_to_its_lower_bound():
    lines = requirements.declared(list(EXTRAS))
    for given, pinned in zip(lines, requirements.pinned(lines), strict=True):
        given, pinned = Requirement(given), Requirement(pinned)
        (bound,) = (part.version for part in given.specifier if part.operator == ">=")
        assert f"=={bound}" in map(str, pinned.specifier) and pinned.marker == given.marker


def test_the_light_install_lacks_only_tensorflow_and_keras():
    names = set(run_python(ROOT / "scripts/requirements.py", "light", "s3").splitlines())
    left_out = {*PROJECT["dependencies"], *EXTRAS["s3"]} ^ names
    assert sorted(map(requirements.name_of, left_out)) == ["keras", "tensorflow"]
    with pytest.raises(SystemExit, match="no extra named s4"):
        requirements.light(["s4"])


@pytest.mark.parametrize("machine", ["aarch64", "x86_64", "arm64"])
def test_linux_on_arm_is_asked_for_no_package_that_needs_a_compiler(machine):
    left_out = {
        line.name
        for line in map(Requirement, PROJECT["dependencies"])
        if line.marker and not line.marker.evaluate({"platform_machine": machine})
    }
    assert left_out == ({"jpeglib"} if machine == "aarch64" else set())


WARNINGS = """
import warnings, recordkit
ours = "urllib3 (2.2.1) or chardet (7.8.0)/charset_normalizer (3.4.0) doesn't match a supported version!"
with warnings.catch_warnings(record=True) as shown:
    for text, module in [
        (ours, "requests"), (ours, "mine"), (ours.replace("7.8", "2.3"), "requests"), ("Old", "requests")
    ]:
        warnings.warn_explicit(text, Warning, module, 1, module)
        print(len(shown))
"""


def test_only_the_warning_of_requests_about_our_chardet_is_hidden():
    assert run_python("-c", WARNINGS).split() == ["0", "1", "2", "3"]
