"""Reading Pascal VOC's folders, lists and XML files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

from recordkit.dataset.split_names import Splits
from recordkit.errors import InputError
from recordkit.sources.detection.annotations import (
    LISTED_ONLY,
    NO_IMAGE,
    Annotations,
    Box,
    Item,
    Loss,
)
from recordkit.sources.detection.documents import read_lines, read_xml
from recordkit.sources.detection.survey import names_an_image, with_slashes
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.entries import roots_of
from recordkit.sources.images.folders import without_ending
from recordkit.storage.medium import medium_of
from recordkit.storage.paths import Location, PathLike
from recordkit.text import plural, some

_BY_KIND = re.compile(
    r"(?i)(?<![^/])(jpegimages|images?|imgs?|annotations?|anno?ts?|labels|xmls?|segmentationclass)/"
)
_MASK = re.compile(r"(?i)(.*/)?segmentationclass/.*\.(png|bmp|tiff?|gif)")
_NO_PHOTO = re.compile(r"(?i)(.*/)?(segmentation(class|object)\w*|\w*visualization)/")
_LIST = re.compile(r"(?i)imagesets/(?:(\w+)/)?(train|val|valid|validation|test|trainval)\.txt")
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_TRAINVAL = Loss("file", "that only repeats train and val")
_UNLISTED = Loss("file", "of images that no list names, with their labels")
_NO_MASK = Loss("image", "with no mask", "Add the masks, or remove the images.")
_NO_LABELS = Loss(
    "image", "with no XML file", "To keep one as background, give it an XML file with no object."
)


@dataclass(frozen=True)
class _Parsed:
    image: str
    size: tuple[float, float] | None
    boxes: list[Box]
    parts: int
    polygons: int


def read_voc(path: SplitPaths) -> Annotations:
    found = Annotations("object", "difficult", has_boxes=False)
    for split, root in roots_of(path):
        found.add(_read_folder(found, root), split, root)
    found.classes = dict.fromkeys(sorted({box.label for i in found.items for box in i.boxes}))
    if found.has_boxes and (bare := [item.path for item in found.items if not item.origin]):
        found.warnings.append(
            f"{plural(len(bare), 'image')} with a mask and no XML file, kept with no boxes: "
            f"{some(bare, 3)}."
        )
    return found


def _stem(name: str) -> str:
    """Return what an image, its XML file and its mask have in common."""
    return _BY_KIND.sub("", name[:-4] if name.lower().endswith(".xml") else without_ending(name))


def _inside(files: dict[str, PathLike], root: Location) -> dict[str, PathLike]:
    """Return the files of the one set that lies below folders such as VOCdevkit/VOC2012."""
    tops = sorted({m[1] for name in files if (m := re.match(r"(?i)((?:.*/)?)imagesets/", name))})
    if len(tops) > 1:
        raise InputError(f"{root} holds several sets: {some(tops)}. Give the folder of one.")
    top = tops[0] if tops else ""
    return {name.removeprefix(top): path for name, path in files.items() if name.startswith(top)}


def _by_stem(files: Mapping[str, PathLike], names: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        if (first := found.setdefault(_stem(name), name)) != name:
            raise InputError(
                f"{files[first]} and {files[name]} have one name, so they cannot be paired. "
                "Rename or remove one."
            )
    return found


def _read_folder(found: Annotations, root: Location) -> list[Item]:
    files = _inside(found.files.below(root), root)
    images = _by_stem(files, [n for n in files if names_an_image(n) and not _NO_PHOTO.match(n)])
    labels = _by_stem(files, [n for n in files if n.lower().endswith(".xml")])
    masks = _by_stem(files, [n for n in files if _MASK.fullmatch(n)])
    if not (labels or masks):
        raise InputError(f"{root} has no XML files and no SegmentationClass. Check the path.")
    found.has_boxes |= bool(labels)
    paths = [files[name] for name in labels.values()]
    parsed = dict(zip(labels, medium_of(*paths).each(_attempt, paths), strict=True))
    for stem in sorted(labels.keys() - images.keys()):
        # A tool may number its files, and name the image only inside them.
        named = "" if isinstance(own := parsed[stem], str) else own.image.rpartition("/")[2]
        other = _stem(f"{stem.rpartition('/')[0]}/{named}".lstrip("/"))
        if other in images and other not in labels:
            labels[other], parsed[other] = labels.pop(stem), own
    for each in labels, masks:
        for stem in sorted(each.keys() - images.keys()):
            _lose(found, NO_IMAGE, files[each[stem]])
    splits = _listed(found, files, images, bool(labels))
    if splits is None:
        splits = _of_folders(found, files, images, labels.keys() | masks.keys())
    items, parts, polygons = [], 0, 0
    for stem in sorted(images.keys() - {stem for _, stem in splits}):
        for each in images, labels, masks:
            if stem in each:
                _lose(found, _UNLISTED, files[each[stem]])
    for split, stem in splits:
        name, mask = images[stem], files[masks[stem]] if stem in masks else None
        item = Item(split, _BY_KIND.sub("", name), files[name], mask=mask)
        if stem not in labels:
            items += [item] if mask else []
            if not mask:
                _lose(found, _NO_LABELS if labels else _NO_MASK, item.path)
            continue
        found.files.mark(file := files[labels[stem]])
        if isinstance(own := parsed[stem], str):
            found.faults["labels"].append(own)
            found.files.mark(item.path, is_read=False)
        else:
            items.append(replace(item, origin=str(file), boxes=own.boxes, size=own.size))
            parts, polygons = parts + own.parts, polygons + own.polygons
    if parts:
        found.notes.append(f"The parts of objects, such as hands, are not read: {parts:,} of them.")
    if polygons:
        found.notes.append(f"Polygons are not read. {plural(polygons, 'object')} had them.")
    return items


def _lose(found: Annotations, loss: Loss, path: PathLike) -> None:
    found.losses[loss].append(str(path))
    found.files.mark(path, is_read=False)


def _of_folders(
    found: Annotations, files: Mapping[str, PathLike], images: dict[str, str], labelled: set[str]
) -> list[tuple[str, str]]:
    """Return each image's split, from folders such as train/ and test/."""
    stems = [stem for stem in images if stem in labelled]
    splits = found.splits_of_folders([images[stem] for stem in stems])
    placed = [("", stem) for stem in images if stem not in labelled]
    for split, stem in zip(splits or [""] * len(stems), stems, strict=True):
        if splits and not split:
            found.faults["loose"].append(f"{files[images[stem]]} lies beside the splits' folders.")
        else:
            placed.append((split, stem))
    return placed


def _listed(
    found: Annotations, files: Mapping[str, PathLike], images: dict[str, str], has_boxes: bool
) -> list[tuple[str, str]] | None:
    """Return the split of each image that ImageSets names, or None if it has no splits."""
    tasks: dict[str, dict[str, PathLike]] = defaultdict(dict)
    for name, path in files.items():
        if match := _LIST.fullmatch(name):
            tasks[(match[1] or "").lower()][match[2].lower()] = path
    order = ("main", "", "segmentation") if has_boxes else ("segmentation", "main", "")
    if not (lists := next((tasks[task] for task in order if task in tasks), None)):
        return None
    names = {split: _names_in(found, path, images) for split, path in lists.items()}
    if "trainval" in lists:
        both, path = names.pop("trainval"), lists.pop("trainval")
        held = {stem for split, stems in names.items() if split != "test" for stem in stems}
        lacking = [s for s in ("train", "val") if not any(own.startswith(s) for own in names)]
        if lacking and (rest := [stem for stem in both if stem not in held]):
            names[lacking[0]], lists[lacking[0]] = rest, path
        else:
            _lose(found, _TRAINVAL, path)
    placed = []
    for split, stems in names.items():
        found.files.mark(lists[split])
        found.losses[LISTED_ONLY] += [f"{s} (in {lists[split]})" for s in stems if s not in images]
        placed += [(split, stem) for stem in stems if stem in images]
    found.splits = Splits(origins=found.splits.origins | {s: str(p) for s, p in lists.items()})
    return placed


def _names_in(found: Annotations, path: PathLike, images: dict[str, str]) -> list[str]:
    """A line is a name, or a path; perhaps with another word after it."""
    stems = []
    for _, line in read_lines(path, found.warnings):
        ways = [with_slashes(way) for way in (line, line.split()[0])]
        ways += [_stem(way) for way in ways] + [_stem(way).rpartition("/")[2] for way in ways]
        stems.append(next((way for way in ways if way in images), line))
    return [*dict.fromkeys(stems)]


def _attempt(path: PathLike) -> _Parsed | str:
    try:
        return _parse(read_xml(path), path)
    except InputError as error:
        return str(error)


def _text(element: Element, where: str) -> str:
    return (element.findtext(where) or "").strip()


def _parse(root: Element, path: PathLike) -> _Parsed:
    objects = root.findall("object")
    if root.tag.lower() != "annotation" or len(objects) < len([*root.iter("object")]):
        raise InputError(f"{path} is not VOC's XML, an <annotation> with an <object> for each box.")
    boxes = []
    for number, each in enumerate(objects, 1):
        edges = [_text(each, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
        # Each file spells its classes anew, perhaps on another system.
        name = " ".join(unicodedata.normalize("NFC", _text(each, "name")).split())
        flag = _FLAGS.get(_text(each, "difficult").lower())
        try:
            left, top, right, bottom = map(float, edges)
        except ValueError:
            raise InputError(
                f"{path}: object {number} needs numbers for xmin, ymin, xmax and ymax in a "
                f"<bndbox>, and has {edges!r:.80}."
            ) from None
        if not name or flag is None or len(each.findall("bndbox")) > 1:
            raise InputError(
                f"{path}: object {number} needs a <name>, one <bndbox>, and 0 or 1 in <difficult>."
            )
        boxes.append(Box(left, top, right, bottom, name, number, flag))
    try:
        size = float(_text(root, "size/height")), float(_text(root, "size/width"))
    except ValueError:
        size = None
    parts, polygons = (len(root.findall(f"object/{tag}")) for tag in ("part", "polygon"))
    return _Parsed(with_slashes(_text(root, "filename")), size, boxes, parts, polygons)
