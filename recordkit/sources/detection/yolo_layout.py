"""The images, splits and class names of a YOLO folder."""

import re
from dataclasses import dataclass, field
from typing import Any

from recordkit.dataset.split_names import Splits
from recordkit.errors import InputError
from recordkit.schema import MAX_CLASSES
from recordkit.sources.detection.annotations import LISTED_ONLY, Annotations, Item, Loss
from recordkit.sources.detection.documents import read_lines, read_text, read_yaml
from recordkit.sources.detection.survey import ImageFinder, key_of, names_an_image, with_slashes
from recordkit.sources.images.lists import tails
from recordkit.storage.paths import Location, PathLike, absolute, is_url, joined
from recordkit.text import is_unicode, some

IMAGE_FOLDER = re.compile(r"(?i)images|jpegimages")
_SPLITS = "train", "val", "valid", "validation", "test"
_NAMES_FILE = re.compile(r"(?i)(.*/)?(classes\.txt|[^/]*\.names|_darknet\.labels)")
_REPEATED = Loss("name", "listed twice in one split")


@dataclass
class Layout:
    root: Location
    items: list[Item] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    has_yaml: bool = False
    has_keypoints: bool = False


def find_layout(found: Annotations, given: Location) -> Layout:
    if given.is_dir():
        root, (file, settings) = given, _yaml_in(found, given)
    elif not given.exists():
        raise InputError(f"{given}: no such file or folder. Check the path.")
    else:
        root, file, settings = given.parent, given, read_yaml(given, found.warnings)
        if not _is_dataset(settings):
            raise InputError(
                f"{given} has neither `names` nor `train`. Give the dataset's YAML file, or its folder."
            )
    layout = Layout(root, has_yaml=bool(file), has_keypoints=bool(settings.get("kpt_shape")))
    if file:
        found.files.mark(file)
    places = {s: own for s in _SPLITS if (own := _entries(settings.get(s), s, file))}
    if not places:
        places = {s: [f"{s}.txt"] for s in _SPLITS if f"{s}.txt" in found.files.below(root)}
    if places:
        _from_places(found, layout, places, settings.get("path"), file or root)
    else:
        _from_tree(found, layout)
    layout.names = _names(found, layout.root, settings, file)
    return layout


def _is_dataset(settings: Any) -> bool:
    return isinstance(settings, dict) and bool({"names", "train"} & {*settings})


def _yaml_in(found: Annotations, folder: Location) -> tuple[PathLike | None, dict[str, Any]]:
    files = found.files.below(folder)
    read = [
        (path, read_yaml(path, found.warnings))
        for name, path in files.items()
        if re.fullmatch(r"(?i)[^/]+\.ya?ml", name)
    ]
    if len(own := [(path, settings) for path, settings in read if _is_dataset(settings)]) > 1:
        raise InputError(f"{folder} has several YAML files: {some([p for p, _ in own])}. Name one.")
    deeper = [p for n, p in files.items() if re.fullmatch(r"(?i).+/data(set)?\.ya?ml", n)]
    if deeper and not own:
        raise InputError(f"{folder} has a YAML file further down: {some(deeper, 3)}. Name that.")
    return own[0] if own else (None, {})


def _entries(value: Any, split: str, file: PathLike | None) -> list[str]:
    entries = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(entry, str) for entry in entries):
        raise InputError(f"{file}: `{split}` must be a folder, a .txt file, or a list of them.")
    entries = [entry for entry in entries if entry not in ("", "~", "null", "None")]
    return [with_slashes(entry) or "." for entry in entries]


def _locate(layout: Layout, entry: str, base: Any, file: PathLike) -> Location | None:
    """Return where an entry leads. `path` is often that of another machine, and Roboflow adds ../"""
    base = with_slashes(base) if isinstance(base, str) else ""
    if is_url(entry) or is_url(base):
        raise InputError(
            f"{file} names a URL, which is not fetched. Write the path from its folder."
        )
    last = base.rstrip("/").rpartition("/")[2]
    for start in dict.fromkeys(joined(layout.root, each or ".") for each in (base, last, "")):
        spellings = dict.fromkeys([entry, entry.removeprefix("../")])
        places = [p for each in spellings if (p := absolute(joined(start, each))).exists()]
        if len({*map(key_of, places)}) > 1:
            raise InputError(f"{file}: {entry} may be {some(places, 2, ' or ')}. Write it in full.")
        if places:
            return places[0]
    is_foreign = re.match(r"/|[A-Za-z]:|\.\./", entry)
    ends = [joined(layout.root, end) for end in tails(entry) if is_foreign]
    # A last `images` by itself may hold the other splits too.
    return next((p for p in ends if p.exists() and not IMAGE_FOLDER.fullmatch(p.name)), None)


def _from_places(
    found: Annotations, layout: Layout, places: dict[str, list[str]], base: Any, file: PathLike
) -> None:
    images: dict[str, dict[str, PathLike]] = {}
    origins = {}
    for split, entries in places.items():
        own, located = dict[str, PathLike](), list[Location]()
        for entry in entries:
            if place := _locate(layout, entry, base, file):
                located.append(place)
            else:
                found.warnings.append(
                    f"{file} gives {entry} for {split}, which is not there. Correct or remove it."
                )
        for path in (path for place in located for path in _images_at(found, layout, place)):
            if key_of(path) in own:
                found.losses[_REPEATED].append(str(path))
            own[key_of(path)] = path
        if own and (same := next((s for s in images if images[s].keys() == own.keys()), None)):
            found.warnings.append(
                f"{file} gives the images of {same} for {split} too, so there is no {split}. To "
                "set some aside, pass --split."
            )
        elif located:
            images[split], origins[split] = own, some(located, 3)
    found.splits = Splits(origins=found.splits.origins | origins)
    start = f"{key_of(layout.root)}/"
    for split, own in images.items():
        for key, path in own.items():
            outer = "/".join(key.split("/")[-3:])
            layout.items.append(
                Item(split, key.removeprefix(start) if key.startswith(start) else outer, path)
            )


def _images_at(found: Annotations, layout: Layout, place: Location) -> list[PathLike]:
    if place.is_dir():
        return [*_images_in(found, place).values()]
    found.files.mark(place)
    finder = ImageFinder(found.files, [place.parent, layout.root], _images_in(found, place.parent))
    paths: list[PathLike] = []
    for number, line in read_lines(place, found.warnings):
        name = with_slashes(line.strip('"'))
        if len(files := [file] if (file := finder.exact(name)) else finder.alike(name)) > 1:
            raise InputError(
                f"{place}, line {number}: {name} may be {some(files, 3, ' or ')}. Write its folder."
            )
        paths += files
        found.losses[LISTED_ONLY] += [] if files else [f"{name} (in {place})"]
    return paths


def _images_in(found: Annotations, folder: Location) -> dict[str, PathLike]:
    """Where there is an `images`, the pictures in other folders are masks or charts."""
    images = {
        name: path for name, path in found.files.below(folder).items() if names_an_image(name)
    }
    inside = {n: p for n, p in images.items() if any(map(IMAGE_FOLDER.fullmatch, n.split("/")))}
    return inside or images


def _from_tree(found: Annotations, layout: Layout) -> None:
    images = _images_in(found, layout.root)
    splits = found.splits_of_folders([*images])
    for (name, path), split in zip(images.items(), splits or [""] * len(images), strict=True):
        if splits and not split:
            found.faults["loose"].append(f"{path} lies beside the splits' folders, not in one.")
        else:
            layout.items.append(Item(split, name, path))


def _names(
    found: Annotations, root: Location, settings: dict[str, Any], file: PathLike | None
) -> dict[int, str]:
    given, count = settings.get("names"), settings.get("nc")
    if not given:
        given = _listed_names(found, root)
    count = int(count) if isinstance(count, str) and re.fullmatch("[0-9]{1,9}", count) else 0
    if not given:
        return {n: str(n) for n in range(count)} if count <= MAX_CLASSES else {}
    pairs = [*given.items()] if isinstance(given, dict) else [*enumerate(given)]
    if isinstance(given, str) or not all(
        re.fullmatch("[0-9]{1,9}", str(n)) and isinstance(name, str) and is_unicode(name)
        for n, name in pairs
    ):
        raise InputError(
            f"{file}: `names` must be a list, or have a line such as `0: cat` for each."
        )
    if count and count != len(pairs):
        raise InputError(f"{file}: `nc` is {count}, and there are {len(pairs)} names. Correct one.")
    names, seen = dict[int, str](), set[str]()
    for number, name in sorted((int(n), name) for n, name in pairs):
        names[number] = f"{name} ({number})".strip() if name in seen or not name else name
        seen.add(name)
        if names[number] != name:
            found.warnings.append(
                f"{file or root}: class {number} has no name of its own, so it is called "
                f"{names[number]!r}. Give it one."
            )
    if max(names) >= len(names):
        found.notes.append(f"The class numbers of {file} have gaps, and are counted anew from 0.")
    return names


def _listed_names(found: Annotations, root: Location) -> list[str]:
    """Return the names in classes.txt. A blank line among them still takes a number."""
    files = [path for name, path in found.files.below(root).items() if _NAMES_FILE.fullmatch(name)]
    lists = [
        [line.strip() for line in read_text(path, found.warnings).rstrip().splitlines()]
        for path in files
    ]
    longest = max(lists, key=len, default=[])
    if any(each != longest[: len(each)] for each in lists):
        raise InputError(f"{some(files, 3)} give different classes. Make them agree.")
    for path in files:
        found.files.mark(path)
    return longest
