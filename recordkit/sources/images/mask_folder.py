"""Finding the mask of each image, by the names of files and folders."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from shlex import quote

from recordkit.account import Account, left_out, used
from recordkit.dataset.split_names import words_in
from recordkit.errors import InputError
from recordkit.sources.images.entries import Entry, Faults
from recordkit.sources.images.folders import (
    Listing,
    left_out_files,
    list_images,
    not_images,
    plain_path,
    without_ending,
)
from recordkit.storage.paths import Location, PathLike, location

_VOC_IMAGES, _VOC_MASKS = "JPEGImages", "SegmentationClass"
_MASK = r"masks?|seg(?:mentation)?s?|labels?|ann(?:otation)?s?|gt|ground_?truth|trimaps?"
_IMAGE = r"(?:jpe?g|png)?images?|imgs?|photos|leftImg8bit"
_SPLIT = r"(?:(?:train(?:ing)?|val(?:id|idation)?|test(?:ing)?)[ _-]?)?"
_MASK_FOLDER = re.compile(rf"(?i){_SPLIT}({_MASK}|{_VOC_MASKS}|gtFine)(_dir)?")
_IMAGE_FOLDER = re.compile(rf"(?i){_SPLIT}({_IMAGE})(_dir)?")
_MASK_MARK = re.compile(rf"(?i)[_.-]({_MASK}|gtFine_labelIds)$|^({_MASK})[_-]")
_IMAGE_MARK = re.compile(rf"(?i)[_.-]({_IMAGE}|sat)$|^({_IMAGE})[_-]")

Key = tuple[tuple[str, ...], str]  # The folders that tell files apart, and a stem.


class MaskFolder:
    """The masks of a folder of images. Without `given`, VOC's are found, and others if `needed`."""

    def __init__(self, given: PathLike | None, roots: Sequence[Location], needed: bool) -> None:
        self.root, self._needed = None if given is None else location(given), needed
        self.files: Mapping[str, PathLike] = {}
        self.account, self.warnings = Account(), list[str]()
        if self.root is None:
            return
        listing, own = list_images(self.root), f"{plain_path(self.root).rstrip('/')}/"
        folders = [f"{plain_path(root).rstrip('/')}/" for root in roots]
        is_shared = any(folder.startswith(own) for folder in folders)
        names = _in_folder(listing.images, _VOC_MASKS) or (
            _named_as_masks(listing.images) if is_shared else [*listing.images]
        )
        if not names:
            raise InputError(f"{self.root} holds no masks. Give --masks the folder that has them.")
        self.files = {name: listing.images[name] for name in names}
        if not is_shared and not any(map(own.startswith, folders)):
            rest = [path for name, path in listing.images.items() if name not in self.files]
            self.account = listing.passed_over + not_images(listing.others) + _beside_voc(rest)

    def without_masks(self, listing: Listing) -> Listing:
        """Return a listing less the masks in it. Warn of what looks like masks and stays."""
        images = listing.images
        if self.root is None and (names := _named_as_masks(images)):
            others = sorted(images.keys() - {*names})
            if self._needed or (_in_folder(names, _VOC_MASKS) and _in_folder(others, _VOC_IMAGES)):
                self.root, self.files = listing.root, {name: images[name] for name in names}
            elif 2 * len(pairs := _candidates(others, names)) > len(names):
                image, (mask, *_) = next(iter(pairs.items()))
                self.warnings.append(
                    f"{mask} looks like the mask of {image}, and is stored as an image of its own. "
                    f"To pair images with their masks, pass --masks {quote(str(listing.root))}."
                )
        if not self.files:
            return listing
        masks = {*map(plain_path, self.files.values())}
        rest = {name: path for name, path in images.items() if plain_path(path) not in masks}
        is_voc = bool(_in_folder(self.files, _VOC_MASKS))
        kept = {name: rest[name] for name in (is_voc and _in_folder(rest, _VOC_IMAGES)) or rest}
        if not kept:
            raise InputError(f"{listing.root} holds only the masks. Give the folder of the images.")
        self.account += _beside_voc([path for name, path in rest.items() if name not in kept])
        return replace(listing, images=kept)

    def paired(self, entries: Sequence[Entry], faults: Faults) -> dict[Entry, PathLike]:
        """Return the mask of each image that has just one, which no other image could have."""
        found = _candidates([entry.name for entry in entries], [*self.files])
        if entries and not found:
            raise InputError(
                f"No mask in {self.root} is named for an image: one is {next(iter(self.files))}, "
                f"and an image is {entries[0].name}. Give a mask its image's name and folders."
            )
        claims, pairs = Counter(mask for masks in found.values() for mask in masks), {}
        for entry in (entry for entry in entries if entry.name in found):
            first, *others = found[entry.name]
            if others or claims[first] > 1:
                doubt = f"so could {self.files[others[0]]}" if others else "of another image too"
                faults["masks"].append(
                    f"{self.files[first]} could be the mask of {entry.path}, and {doubt}."
                )
            else:
                pairs[entry] = self.files[first]
        bare = [str(entry.path) for entry in entries if entry.name not in found]
        spare = [str(path) for name, path in self.files.items() if name not in claims]
        self.account += (
            used("file", len(pairs))
            + left_out("file", "with no mask", bare, "Check the names of their masks.")
            + left_out("file", "of masks with no image", spare, "Check the names of their images.")
        )
        return pairs


def _beside_voc(paths: Sequence[PathLike]) -> Account:
    return left_out_files(f"outside {_VOC_IMAGES} and {_VOC_MASKS}", paths)


def _in_folder(names: Iterable[str], folder: str) -> list[str]:
    return [name for name in names if f"/{folder}/" in f"/{name}"]


def _named_as_masks(names: Mapping[str, PathLike]) -> list[str]:
    """Return the files that lie in a folder for masks; or else those that are marked as one."""
    folders = {name.rpartition("/")[0] for name in names}
    own = {folder for folder in folders if any(map(_MASK_FOLDER.fullmatch, folder.split("/")))}
    if inside := [name for name in names if name.rpartition("/")[0] in own]:
        return _in_folder(inside, _VOC_MASKS) or inside
    return [name for name in names if _MASK_MARK.search(_stem(name))]


def _stem(name: str) -> str:
    return without_ending(without_ending(name.rpartition("/")[2]))  # As in 1.jpg.png.


@lru_cache(1024)
def _telling(folders: str) -> tuple[str, ...]:
    """Return folders less what only says "images" or "masks": `train_masks` is `train`."""
    kept = list[str]()
    for folder in filter(None, folders.split("/")):
        says_kind = _MASK_FOLDER.fullmatch(folder) or _IMAGE_FOLDER.fullmatch(folder)
        is_split = folder.isalpha() and re.fullmatch(_SPLIT, folder, re.I)
        kept += words_in(folder) if says_kind or is_split else [folder]
    return tuple(kept)


def _keys(names: Sequence[str]) -> list[Key]:
    """Folders that hold everything tell nothing, unless they name a split."""
    folders = [_telling(name.rpartition("/")[0]) for name in names]
    shared = 0
    for level in zip(*{*folders}, strict=False):
        if len({*level}) > 1 or words_in(level[0]):
            break
        shared += 1
    return [(own[shared:], _stem(name)) for own, name in zip(folders, names, strict=True)]


def _candidates(images: Sequence[str], masks: Sequence[str]) -> dict[str, list[str]]:
    """Return the masks that each image could have. An equal stem counts before a marked one."""
    ours, theirs = _keys(images), _keys(masks)
    if not any(folders for folders, _ in theirs) or (
        len({name.rpartition("/")[0] for name in images}) == 1 and not ours[0][0]
    ):
        ours, theirs = [((), stem) for _, stem in ours], [((), stem) for _, stem in theirs]
    exact, marked = defaultdict[Key, list[str]](list), defaultdict[Key, list[str]](list)
    for name, (folders, stem) in zip(masks, theirs, strict=True):
        exact[folders, stem].append(name)
        marked[folders, _MASK_MARK.sub("", stem)].append(name)
    found = {
        name: exact.get(key) or marked.get(key) or marked.get((key[0], _IMAGE_MARK.sub("", key[1])))
        for name, key in zip(images, ours, strict=True)
    }
    return {name: own for name, own in found.items() if own}
