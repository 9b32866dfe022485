"""Finding the images under a folder."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from recordkit.account import Account, left_out, total
from recordkit.dataset.split_names import Splits, splits_of_tree
from recordkit.errors import InputError, OptionError
from recordkit.format.manifest import check_split_name
from recordkit.images.formats import kind_of
from recordkit.sources.files import SplitPaths
from recordkit.storage.finding import is_hidden, why_passed_over
from recordkit.storage.input_file import InputFile
from recordkit.storage.paths import Location, PathLike, location, locations, walk_files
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
    passed_over: Account = field(
        default_factory=Account
    )  # Of those that are hidden, or left behind.
    given: Mapping[str, str] | None = None  # Where the user gave splits, the folders of each.
    others: Sequence[str | Url] = ()  # The files that are not images.

    def splits(self, names: Sequence[str]) -> Splits:
        """Return the splits of some of the names."""
        if self.given is None:
            return splits_of_tree(names)
        return Splits([name.partition("/")[0] for name in names], dict(self.given), level=0)


def list_splits(given: SplitPaths) -> Listing:
    """List a folder; or those of each split, as if they lay in one under the split's name."""
    if not isinstance(given, Mapping):
        return list_images(location(given))  # type: ignore[arg-type]
    parts = [
        (check_split_name(s), list_images(f))
        for s, paths in given.items()
        for f in locations(paths)
    ]
    images: dict[str, str | Url] = {}
    owners: dict[Location, str] = {}
    for split, part in parts:
        for name, path in part.images.items():
            if owners.setdefault(location(path).resolve(), split) != split:
                raise OptionError(f"{path} is in the folders of two splits. Keep them apart.")
            if images.setdefault(f"{split}/{name}", path) != path:
                raise OptionError(
                    f"Two folders of {split} have {name}. Give the folder above them."
                )
    origins = {split: ", ".join(map(str, locations(paths))) for split, paths in given.items()}
    others = [path for _, part in parts for path in part.others]
    return Listing(
        parts[0][1].root, images, total(p.passed_over for _, p in parts), origins, others
    )


def list_images(root: Location, by_content: bool = True) -> Listing:
    """Return the images at any depth, sorted by name. Without `by_content`, no file is opened."""
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Check the path.")
    images: dict[str, str | Url] = {}
    others, passed = [], defaultdict[str, list[str]](list)
    for relative, path in walk_files(root, is_hidden):
        name = name_as_text(relative)
        if reason := why_passed_over(name):
            passed[reason].append(name_as_text(str(path)))
        elif without_ending(name) == name and not (by_content and _looks_like_an_image(path)):
            others.append(path)
        elif images.setdefault(name, path) != path:
            raise InputError(f"{path} has a twin that is spelled the same. Rename one.")
    account = total(left_out("file", why, sorted(paths)) for why, paths in sorted(passed.items()))
    return Listing(root, dict(sorted(images.items())), account, others=sorted(others, key=str))


def left_out_files(reason: str, paths: Sequence[PathLike]) -> Account:
    return left_out("file", reason, [name_as_text(str(path)) for path in paths])


def not_images(paths: Sequence[PathLike]) -> Account:
    return left_out_files("of another kind", paths)


def plain_path(path: PathLike) -> str:
    """Return one spelling of a path, by which to compare it. Links are not followed."""
    if isinstance(path, Url):
        return path.protocol + path.path
    text = str(path)
    return plain_path(location(text)) if "://" in text else os.path.abspath(text)


def name_as_text(name: str) -> str:
    """Return a file name as valid, composed Unicode."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _looks_like_an_image(path: str | Url) -> bool:
    text = str(path).lower().endswith((".txt", ".md", ".csv", ".json", ".jsonl", ".xml"))
    return (
        not text and location(path).is_file() and kind_of(InputFile.of(path).start(32)) is not None
    )
