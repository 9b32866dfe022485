"""The parts of a page that a command writes. Each stands between two comments with its name."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from recordkit import native
from recordkit.threads import usable_cores

_PACKAGES = {
    "NumPy": "numpy",
    "TensorFlow": "tensorflow",
    "PyTorch": "torch",
    "TFDS": "tensorflow-datasets",
    "Grain": "grain",
    "`datasets`": "datasets",
}


def replace_part(page: Path, name: str, text: str) -> None:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text().partition(start)
    if end not in rest:
        raise ValueError(f"{page} has no place for {name}. Add the lines {start} and {end}.")
    page.write_text(f"{before}{start}\n\n{text}\n\n{rest[rest.index(end) :]}")


def machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = ", ".join(f"{name} {version(package)}" for name, package in _PACKAGES.items())
    return (
        f"The machine has {usable_cores()} cores ({names[0] if names else platform.machine()}) and "
        f"{memory:.0f} GiB of memory, and runs {platform.system()} with Python "
        f"{platform.python_version()},\n{packages}.\nrecordkit's kernels: {native.DESCRIPTION}."
    )
