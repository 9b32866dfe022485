"""Finding the images under a folder."""

import os
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

from recordkit.errors import InputError
from recordkit.images.formats import kind_of
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location, name_within, reading
from recordkit.storage.url import Url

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

    root: Location
    images: Mapping[str, str | Url]
    passed_over: int


def list_images(root: Location) -> Listing:
    """Return the images at any depth, sorted by name. Hidden files and others are only counted."""
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Check the path.")
    if isinstance(root, Url):
        return _list_objects(root)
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
                if _is_hidden(entry.name):
                    passed_over += 1
                elif entry.is_dir():
                    folders.append((entry.path, f"{name}/", above | {real}))
                elif without_ending(name) == name and not (
                    entry.is_file() and _looks_like_an_image(entry.path)
                ):
                    passed_over += 1
                elif images.setdefault(name, entry.path) != entry.path:
                    raise _twin(entry.path)
    return Listing(root, dict(sorted(images.items())), passed_over)


def _list_objects(root: Url) -> Listing:
    files, images = root.files_below(), dict[str, Url]()
    for file in files:
        name = name_as_text(name_within(root, file))
        hidden = any(map(_is_hidden, name.split("/")))
        wanted = not hidden and (without_ending(name) != name or _looks_like_an_image(file))
        if wanted and images.setdefault(name, file) != file:
            raise _twin(file)
    return Listing(root, dict(sorted(images.items())), len(files) - len(images))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _twin(path: str | Url) -> InputError:
    return InputError(f"{path} has a twin that is spelled the same. Rename one.")


def name_as_text(name: str) -> str:
    """Return a file name as valid, composed Unicode."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _looks_like_an_image(path: str | Url) -> bool:
    text = str(path).lower().endswith((".txt", ".md", ".csv"))
    return not text and kind_of(InputFile.of(path).start(32)) is not None
