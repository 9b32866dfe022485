"""Finding the images under a folder."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from recordkit.errors import InputError
from recordkit.format.images.files import kind_of
from recordkit.storage import reading

# A file with one of these endings is meant as an image: if it cannot be read, that is an error.
_ENDINGS = frozenset(
    "avif bmp dib gif heic heif jfif jp2 jpe jpeg jpg jxl pbm pgm png pnm ppm tif tiff webp".split()  # noqa: SIM905
)


def without_ending(name: str) -> str:
    """Return a name less its ending, if that is an image's: `1.5` stays as it is."""
    stem, dot, ending = name.rpartition(".")
    return stem if dot and ending.lower() in _ENDINGS else name


@dataclass(frozen=True)
class Listing:
    """The images under `root`: each one's name, as text with forward slashes, and its path."""

    root: Path
    images: dict[str, str]
    passed_over: int


def list_images(root: Path) -> Listing:
    """Return the images at any depth, sorted by name. Hidden files and others are only counted."""
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Check the path.")
    images: dict[str, str] = {}
    passed_over = 0
    folders = [(str(root), "", frozenset[str]())]
    while folders:
        folder, prefix, above = folders.pop()
        if (real := os.path.realpath(folder)) in above:
            continue  # A link back up the tree.
        with reading(folder), os.scandir(folder) as entries:
            for entry in entries:
                name = prefix + name_as_text(entry.name)
                if entry.name.startswith(".") or entry.name == "__MACOSX":
                    passed_over += 1
                elif entry.is_dir():
                    folders.append((entry.path, f"{name}/", above | {real}))
                elif without_ending(name) == name and not _looks_like_an_image(entry):
                    passed_over += 1
                elif images.setdefault(name, entry.path) != entry.path:
                    raise InputError(
                        f"{entry.path} has a twin that is spelled the same. Rename one."
                    )
    return Listing(root, dict(sorted(images.items())), passed_over)


def name_as_text(name: str) -> str:
    """Return a file name as valid, composed Unicode."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _looks_like_an_image(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file() or entry.name.lower().endswith((".txt", ".md", ".csv")):
        return False
    with reading(entry.path), open(entry.path, "rb") as file:
        return kind_of(file.read(32)) is not None
