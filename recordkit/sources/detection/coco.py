"""Reading COCO's JSON files."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from recordkit.dataset.split_names import words_in
from recordkit.errors import InputError, OptionError
from recordkit.sources.detection.annotations import (
    LISTED_ONLY,
    UNKNOWN_CLASS,
    Annotations,
    Box,
    Item,
    Loss,
)
from recordkit.sources.detection.documents import read_json
from recordkit.sources.detection.survey import ImageFinder, key_of, names_an_image, with_slashes
from recordkit.sources.files import SplitFiles, SplitPaths
from recordkit.storage.paths import Location, PathLike, absolute, locations
from recordkit.text import is_unicode, plural, some

# COCO's own folder of annotations also holds those of its other tasks.
_WANTED = re.compile(r"(?i)(?!captions_|person_keypoints_|panoptic_|stuff_).*\.json(\.gz)?$")
_UNKNOWN_IMAGE = Loss("box", "of an unknown image", "Add its id to the images, or remove the box.")
_NO_BOX = Loss("annotation", "with no bbox", "Export them with boxes.")
_FLAGS = {"0": False, "False": False, "None": False, "0.0": False}
_FLAGS |= {"1": True, "True": True, "1.0": True}


class _Object(NamedTuple):
    """An annotation, less its polygons and keypoints."""

    id: Any
    image: Any
    category: Any
    bbox: Any
    crowd: Any


def read_coco(annotations: SplitPaths, images: SplitPaths | None) -> Annotations:
    given, found = SplitFiles(annotations, _WANTED), Annotations("annotation", "crowd")
    if isinstance(images, Mapping) and (odd := {*images} ^ {*given.splits}):
        raise OptionError(
            "--images SPLIT=DIR needs one folder for each split of the annotations, and they differ "
            f"in {some(sorted(name or 'files with no split' for name in odd))}."
        )
    unread = Counter[str]()
    for split, path in zip(given.splits, given.paths, strict=True):
        folder = images[split] if isinstance(images, Mapping) else images
        if folder is not None and len(locations(folder)) != 1:
            raise OptionError("Give --images one folder, or one for each split: train=DIR.")
        _read_file(found, absolute(path), split, folder and locations(folder)[0], unread)
    found.splits, found.named_for = given.found, given.named_for
    # The search for JSON files passed over the images, which are accounted for as images.
    seen = {key_of(item.path) for item in found.items} | {
        *filter(names_an_image, found.files.rest())
    }
    for each in given.account.left_out:
        names = [name for name in each.names if key_of(name) not in seen]
        found.losses[Loss(each.unit, each.reason, each.remedy)] += names
        for name in names:
            found.files.mark(name, is_read=False)
    found.notes += [
        f"{what} are not read. {plural(count, 'annotation')} had them."
        for what, count in unread.items()
        if count
    ]
    return found


def _read_file(
    found: Annotations, path: Location, split: str, folder: Any, unread: Counter[str]
) -> None:
    def shrink(each: dict[str, Any]) -> Any:
        if "image_id" not in each or "file_name" in each:
            return each
        unread["Polygons"] += bool(each.get("segmentation"))
        unread["Keypoints"] += bool(each.get("keypoints"))
        return _Object(*map(each.get, ("id", "image_id", "category_id", "bbox", "iscrowd")))

    document = read_json(path, shrink, found.warnings)
    found.files.mark(path)
    images, categories, objects = _parts(document, path)
    names, items = _names(found, categories, path), _items(found, images, path, split, folder)
    in_use, origin = defaultdict[str, set[str]](set), str(path)
    for number, each in enumerate(objects):
        objects[number] = None  # Its box takes its place in memory.
        if not isinstance(each, _Object):
            found.faults["annotation"].append(f"{path}: annotation {number + 1} has no image_id.")
            continue
        place, image = number + 1 if each.id is None else each.id, _id(each.image)
        if image not in items:
            found.lose_box(_UNKNOWN_IMAGE, origin, place)
        elif not (item := items[image]):
            continue
        elif each.bbox in (None, []):
            found.lose_box(_NO_BOX, origin, place)
        elif (category := _id(each.category)) not in names:
            found.lose_box(UNKNOWN_CLASS, origin, place)
        elif box := _box(each, names[category], place):
            item.boxes.append(box)
            in_use[box.label].add(category)
        else:
            items[image] = None
            found.faults["box"].append(
                f"{path}: annotation {place} of {item.name} has the bbox {each.bbox!r:.60} and "
                f"iscrowd {each.crowd!r:.20}. Expected four numbers, and 0 or 1."
            )
    if shared := [name for name, ids in in_use.items() if len(ids) > 1]:
        found.warnings.append(
            f"{path}: categories with one name become one class: {some(shared)}. To keep them "
            "apart, rename them."
        )
    found.items += filter(None, items.values())


def _id(value: Any) -> str:
    """Exports write one id as 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parts(document: Any, path: Location) -> tuple[list[Any], list[Any], list[Any]]:
    parts = document if isinstance(document, dict) else {}
    images, categories = parts.get("images"), parts.get("categories")
    objects = parts.get("annotations") or []
    if not (isinstance(images, list) and isinstance(categories, list) and type(objects) is list):
        raise InputError(
            f"{path} is not a COCO file of boxes, which has the lists images, categories and "
            "annotations. Give one such as instances_train2017.json."
        )
    if objects and not any(isinstance(each, _Object) and each.bbox for each in objects):
        raise InputError(
            f"{path}: no annotation has an image_id and a bbox. Give a file of boxes, such as "
            "instances_train2017.json."
        )
    return images, categories, objects


def _by_id(entries: list[Any], what: str, key: str, path: Location) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for number, each in enumerate(entries, 1):
        name = each.get(key) if isinstance(each, dict) and "id" in each else None
        if not (isinstance(name, str | int) and str(name).strip() and is_unicode(str(name))):
            raise InputError(f"{path}: {what} {number} needs an id and a {key}. Correct it.")
        if found.setdefault(_id(each["id"]), each)[key] != name:
            raise InputError(
                f"{path}: {found[_id(each['id'])][key]} and {name} both have the {what} id "
                f"{each['id']}, so their boxes cannot be told apart. Give each its own."
            )
    return found


def _names(found: Annotations, categories: list[Any], path: Location) -> dict[str, str]:
    by_id = _by_id(categories, "category", "name", path)
    are_numbers = all(re.fullmatch(r"-?[0-9]{1,30}", each) for each in by_id)
    ids = sorted(by_id, key=int) if are_numbers else sorted(by_id)
    names = {each: str(by_id[each]["name"]) for each in ids}
    found.classes |= dict.fromkeys(names.values())
    return names


def _box(each: _Object, label: str, place: object) -> Box | None:
    try:
        left, top, width, height = map(float, each.bbox if isinstance(each.bbox, list) else ())
        return Box(left, top, left + width, top + height, label, place, _FLAGS[str(each.crowd)])
    except (TypeError, ValueError, KeyError, OverflowError):
        return None


def _items(
    found: Annotations, images: list[Any], path: Location, split: str, folder: Location | None
) -> dict[str, Item | None]:
    """Return each id's image, or None if it has no file."""
    by_id = _by_id(images, "image", "file_name", path)
    if folder is None:
        is_apart = path.parent.name.lower() == "annotations"
        folder = path.parent.parent if is_apart else path.parent
    finder = ImageFinder(found.files, [folder], _own_images(found, folder, path, split))
    items, missing, origin = dict[str, Item | None](), [], str(path)
    for key, each in by_id.items():
        name, items[key] = with_slashes(str(each["file_name"])), None
        files = [file] if (file := finder.exact(name)) else finder.alike(name)
        if len(files) == 1:
            items[key] = Item(split, name, files[0], origin, size=_size(each))
        elif files:
            raise InputError(
                f"{path} names {name}, which may be {some(files, 3, ' or ')}. Pass the right "
                "folder with --images DIR, or with --images SPLIT=DIR for each split."
            )
        else:
            missing.append(name)
    if missing and len(missing) == len(by_id):
        raise InputError(
            f"None of the images of {path} is under {folder}: {some(missing, 3)}. Pass their "
            "folder with --images."
        )
    found.losses[LISTED_ONLY] += [f"{name} (in {path})" for name in missing]
    return items


def _own_images(
    found: Annotations, folder: Location, path: Location, split: str
) -> dict[str, PathLike]:
    """Return the images among which a file's may be. Each split may have a `1.jpg` of its own."""
    images = {
        name: file for name, file in found.files.below(folder).items() if names_an_image(name)
    }
    places = {name.rpartition("/")[0] for name in images}
    stem = path.name.partition(".")[0]
    words = {*(words_in(stem) or words_in(path.parent.name) or words_in(split))}
    for own in (
        {p for p in places if f"{key_of(folder)}/{p}" == key_of(path.parent)},
        {p for p in places if any(f"_{stem}".endswith(f"_{part}") for part in p.split("/"))},
        {p for p in places if words & {*words_in(p)}},
    ):
        if own:
            return {name: file for name, file in images.items() if name.rpartition("/")[0] in own}
    return images


def _size(image: dict[str, Any]) -> tuple[float, float] | None:
    try:
        return float(image["height"]), float(image["width"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
