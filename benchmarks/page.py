"""The parts of a page that a command writes. Each stands between two comments with its name."""

import os
import platform
import re
from collections.abc import Iterator
from importlib.metadata import version
from itertools import groupby, takewhile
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
_PLACE = r"<!-- [\w-]+ -->"
_EMPTY = rf"{_PLACE}\n<!-- /[\w-]+ -->"
_BLOCK = re.compile(rf"(?s){_PLACE}.*?<!-- /[\w-]+ -->|\S.*?(?=\n\n|\n?\Z)")
_HIDDEN = "<!-- Not measured yet:\n{}\n-->"


def replace_part(page: Path, name: str, text: str) -> None:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text().partition(start)
    if end not in rest:
        raise ValueError(f"{page} has no place for {name}. Add the lines {start} and {end}.")
    page.write_text(f"{before}{start}\n\n{text}\n\n{rest[rest.index(end) :]}")


def fill(page: Path, name: str, text: str) -> None:
    """Replace a part. Whatever is only about empty parts waits in a comment, until one is filled."""
    page.write_text(_shown(page.read_text()))
    replace_part(page, name, text)
    page.write_text("\n\n".join(_with_unmeasured_hidden(page.read_text())) + "\n")


def _shown(text: str) -> str:
    def show(found: re.Match[str]) -> str:
        return found[1].replace("{{", "<!--").replace("}}", "-->")

    return re.sub("(?s)" + _HIDDEN.format("(.*?)"), show, text)


def _with_unmeasured_hidden(text: str) -> Iterator[str]:
    blocks = _BLOCK.findall(text)
    hidden = {at for start in range(len(blocks)) for at in _unmeasured(blocks, start)}
    for is_hidden, numbers in groupby(range(len(blocks)), hidden.__contains__):
        run = "\n\n".join(blocks[at] for at in numbers)
        # Comments cannot nest.
        yield _HIDDEN.format(run.replace("<!--", "{{").replace("-->", "}}")) if is_hidden else run


def _unmeasured(blocks: list[str], start: int) -> range:
    """Return a heading with its section, or a paragraph with the parts after it, if all are empty."""
    rest = blocks[start + 1 :]
    if marks := re.match("#+(?= )", blocks[start]):
        own = [*takewhile(lambda block: not re.match(f"#{{1,{len(marks[0])}}} ", block), rest)]
    else:
        own = [*takewhile(re.compile(_PLACE).match, rest)]
    parts = [block for block in own if re.match(_PLACE, block)]
    is_empty = parts and all(re.fullmatch(_EMPTY, part) for part in parts)
    return (
        range(start, start + 1 + len(own))
        if is_empty and not re.match(_PLACE, blocks[start])
        else range(0)
    )


def machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = ", ".join(f"{name} {version(package)}" for name, package in _PACKAGES.items())
    return (
        f"The machine has {usable_cores()} cores ({names[0] if names else platform.machine()}) and "
        f"{memory:.0f} GiB of memory, and runs {platform.system()} with Python "
        f"{platform.python_version()},\n{packages}.\nrecordkit's kernels: {native.DESCRIPTION}."
    )
