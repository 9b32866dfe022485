"""Reading YOLO's label files."""

import re
from collections import Counter
from dataclasses import replace

from recordkit.errors import InputError
from recordkit.schema import MAX_CLASSES
from recordkit.sources.detection.annotations import NO_IMAGE, UNKNOWN_CLASS, Annotations, Box, Item
from recordkit.sources.detection.documents import read_lines
from recordkit.sources.detection.survey import key_of, names_an_image
from recordkit.sources.detection.yolo_layout import IMAGE_FOLDER, Layout, find_layout
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.entries import roots_of
from recordkit.sources.images.folders import without_ending
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location, PathLike, absolute, joined
from recordkit.text import plural, some

_NO_LABELS = re.compile(r"(?i)(readme|licen[cs]e|classes\.|(train|val|valid|test)\.)")
_WIDEST = 2  # In images' widths. A box may reach over an edge, but not this far.


def read_yolo(path: SplitPaths) -> Annotations:
    found, shapes = Annotations("line", in_fractions=True), Counter[str]()
    background, folders = list[str](), set[str]()
    for split, root in roots_of(path):
        layout = find_layout(found, absolute(root))
        files = _label_files(found, layout.items, folders)
        if layout.items and not any(files) and not split:
            raise InputError(
                f"{root}: no image has a label file. That of images/a.jpg is labels/a.txt, or "
                "a.txt beside it."
            )
        background += [str(i.path) for i, file in zip(layout.items, files, strict=True) if not file]
        found.add(_labelled(found, layout, files, shapes), split, root)
    _orphans(found, folders)
    if background:
        found.notes.append(
            f"{plural(len(background), 'image')} with no label file, kept as background with no "
            f"boxes: {some(background, 3)}."
        )
    if count := shapes["polygon"]:
        found.notes.append(
            f"Polygons are not read: {plural(count, 'line')} gave the box around one."
        )
    if count := shapes["keypoints"]:
        found.notes.append(f"Keypoints are not read. {plural(count, 'line')} had them.")
    return found


def _label_folder(folder: Location) -> Location | None:
    """Return the folder with `labels` in place of its last `images`."""
    below: list[str] = []
    while not IMAGE_FOLDER.fullmatch(folder.name):
        if folder == folder.parent:
            return None
        below, folder = [folder.name, *below], folder.parent
    labels = (joined(folder.parent, "/".join([name, *below])) for name in ("labels", "Labels"))
    return next((each for each in labels if each.is_dir()), None)


def _label_files(found: Annotations, items: list[Item], seen: set[str]) -> list[PathLike | None]:
    """Return each image's label file, and add the folders that hold such files to `seen`."""
    places: dict[Location, list[Location]] = {}
    files, owners = list[PathLike | None](), dict[str, Item]()
    for item in items:
        image = absolute(item.path)
        if image.parent not in places:
            places[image.parent] = [*filter(None, [_label_folder(image.parent)]), image.parent]
            for folder in places[image.parent]:
                found.files.include(folder)
            seen.add(key_of(places[image.parent][0]))
        names = [f"{without_ending(image.name)}.{ending}" for ending in ("txt", "TXT")]
        tried = (
            found.files.get(folder / name) for folder in places[image.parent] for name in names
        )
        files.append(file := next(filter(None, tried), None))
        if file and (first := owners.setdefault(key_of(file), item)).path != item.path:
            found.warnings.append(f"{first.path} and {item.path} share {file}. Rename one.")
    return files


def _labelled(
    found: Annotations, layout: Layout, files: list[PathLike | None], shapes: Counter[str]
) -> list[Item]:
    def lines_of(file: PathLike | None) -> list[tuple[int, str]] | InputError:
        try:
            return read_lines(file, found.warnings) if file else []
        except InputError as error:
            return error

    items, most, polygons = [], -1, shapes["polygon"]
    contents = medium_of(*filter(None, files)).each(lines_of, files)
    for item, file, lines in zip(layout.items, files, contents, strict=True):
        if file:
            found.files.mark(file)
        try:
            if isinstance(lines, InputError):
                raise lines
            parsed = [(n, *_parse(line, f"{file}, line {n}", layout)) for n, line in lines]
        except InputError as error:
            found.faults["labels"].append(str(error))
            found.files.mark(item.path, is_read=False)
            continue
        items.append(item := replace(item, origin=str(file), boxes=[]))
        for number, label, edges, shape in parsed:
            shapes[shape] += 1
            if label in (layout.names or range(MAX_CLASSES)):
                item.boxes.append(Box(*edges, layout.names.get(label) or str(label), number))
                most = max(most, label)
            else:
                found.lose_box(UNKNOWN_CLASS, file, number)
    found.classes |= dict.fromkeys(layout.names.values() or map(str, range(most + 1)))
    if not layout.names:
        found.notes.append(
            f"{layout.root} has no YAML file with names and no classes.txt, so its classes are "
            "called by their numbers."
        )
    if shapes["polygon"] > polygons and not layout.has_yaml:
        found.warnings.append(
            f"{layout.root}: long lines are taken for polygons. If they are boxes with keypoints, "
            "add a YAML file with kpt_shape."
        )
    return items


def _parse(
    line: str, where: str, layout: Layout
) -> tuple[int, tuple[float, float, float, float], str]:
    """Return a line's class, the edges of its box, and what kind of line it is."""
    words = line.split()
    # Between spaces, a comma inside a number can only be its decimal mark.
    words = [w.rstrip(",").replace(",", ".") for w in words] if words[1:] else line.split(",")
    try:
        label, *values = map(float, words)
    except ValueError:
        label, values = 0, []
    seen = {*values[6::3]} if len(values) % 3 == 1 else set()  # A keypoint's visibility.
    is_pose = bool(seen) and seen <= {0, 1, 2} and (len(values) % 2 or 2 in seen)
    if len(values) == 4 or (len(values) > 5 and (layout.has_keypoints or is_pose)):
        (x, y, width, height), shape = values[:4], "keypoints" if values[4:] else "box"
        edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) > 5 and len(values) % 2 == 0:
        across, down, shape = values[::2], values[1::2], "polygon"
        edges = min(across), min(down), max(across), max(down)
    else:
        raise InputError(
            f"{where}: {line!r:.60} is not `class x y width height`, nor a class and a polygon."
            + " If the last number is a confidence, remove it." * (len(values) == 5)
        )
    if not label.is_integer():
        raise InputError(f"{where}: the class is {words[0]:.20}, and must be a whole number.")
    if max(edges[2] - edges[0], edges[3] - edges[1]) > _WIDEST:
        raise InputError(
            f"{where}: {line!r:.60} looks like pixels. Divide by the image's width and height."
        )
    return int(label), edges, shape


def _orphans(found: Annotations, folders: set[str]) -> None:
    rest = found.files.rest()
    taken = {key_of(item.path) for item in found.items}
    # Those of images that a list leaves out are no loss.
    unlisted = {
        without_ending(key.rpartition("/")[2])
        for key in rest.keys() - taken
        if names_an_image(key) and "/masks/" not in key
    }
    for key, path in rest.items():
        folder, _, name = key.rpartition("/")
        is_label = name.lower().endswith(".txt") and not _NO_LABELS.match(name)
        is_among = folder in folders or any(f"/{each}/" in key for each in ("labels", "Labels"))
        if is_label and is_among and name[:-4] not in unlisted:
            found.losses[NO_IMAGE].append(str(path))
            found.files.mark(path, is_read=False)
