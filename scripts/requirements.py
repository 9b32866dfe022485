"""Print requirements that follow from pyproject.toml, one to a line. It needs no packages.

python scripts/requirements.py light [EXTRA ...]     all but TensorFlow and Keras
python scripts/requirements.py lowest [EXTRA ...]    each pinned to its lower bound
python scripts/requirements.py build                 what builds recordkit, pinned likewise
"""

import re
import sys
import sysconfig
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("recordkit needs Python 3.11 or later. Set PYTHON to one.")

import tomllib

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
HEAVY = {"keras", "tensorflow"}
# These have no wheels for free-threaded Python, and recordkit runs without them.
NEED_THE_GIL = {"jpeglib"}


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower()


def declared(extras: list[str]) -> list[str]:
    """Return the requirements of an ordinary install with these extras."""
    project = PYPROJECT["project"]
    known = project["optional-dependencies"]
    if unknown := [extra for extra in extras if extra not in known]:
        sys.exit(f"recordkit has no extra named {unknown[0]}. It has: {', '.join(known)}.")
    return project["dependencies"] + [line for extra in extras for line in known[extra]]


def light(extras: list[str]) -> list[str]:
    left_out = HEAVY | (NEED_THE_GIL if sysconfig.get_config_var("Py_GIL_DISABLED") else set())
    return [line for line in declared(extras) if name_of(line) not in left_out]


def pinned(requirements: list[str]) -> list[str]:
    """Ask for exactly each lower bound, so that one which cannot be installed is an error."""
    return [re.sub(r"^([^;]*?)>=", r"\1==", line) for line in requirements]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["light", *extras]:
            print(*light(extras), sep="\n")
        case ["lowest", *extras]:
            print(*pinned(declared(extras)), sep="\n")
        case ["build"]:
            print(*pinned(PYPROJECT["build-system"]["requires"]), sep="\n")
        case _:
            sys.exit(__doc__)
