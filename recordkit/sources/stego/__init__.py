"""Covers and their stego versions, a pair to a record."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from recordkit.account import used
from recordkit.columns import Batch, Ints, Ragged
from recordkit.errors import InputError, OptionError
from recordkit.format.encode import encode
from recordkit.format.layout import Layout
from recordkit.format.manifest import check_split_name
from recordkit.images.resize import Size
from recordkit.kinds import kind_of
from recordkit.schema import Field, version_name, with_notes
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.column import ROWS_AT_ONCE, ImageColumn, Names, every_kind_first
from recordkit.sources.images.folders import list_splits
from recordkit.sources.images.treatment import Found, Treatment
from recordkit.sources.path_source import Arguments, PathSource, inheriting
from recordkit.sources.source import CHANGED_AT, Request, Source, digest
from recordkit.sources.stego.compare import changes_in, jpeg_changes, pixel_hash
from recordkit.sources.stego.pairing import Pair, Pairing
from recordkit.sources.stego.review import PairReview
from recordkit.sources.traits import Traits, split_ranges
from recordkit.sources.untiled import observe_untiled
from recordkit.storage.paths import Location, PathLike, location, locations
from recordkit.text import some
from recordkit.threads import SHORT_STEPS

_REMEDY = "Put these right, or pass --on-error skip to leave out the pairs concerned."


class Stego(PathSource):
    """The fields `name`, `cover` and `stego`, from files of the same name in two folders.

    Further `stego` folders give `stego_2` and so on, and `names` gives each the name under which it
    is scored. `lists` maps each split to a text file of
    names. `crop` takes the same central window from every image of a pair. `store` is "pixels",
    "encoded" or "tiled"; by default, lossless images of one size are pixels.
    """

    def __init__(
        self,
        cover: PathLike | Mapping[str, PathLike],
        stego: SplitPaths,
        *,
        lists: Mapping[str, PathLike] | None = None,
        crop: Size | None = None,
        resize: Size | None = None,
        channels: int | None = None,
        store: str | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self._begin(Arguments.of(locals(), "cover", "stego"))

    def _open(self, cover: Any, stego: Any, lists: Any, names: Any, **pixels: Any) -> None:
        treatment, roots = Treatment(**pixels), _roots(cover, stego)
        every = [p for root in roots for p in (root.values() if isinstance(root, dict) else [root])]
        if len({root.resolve() for root in every}) < len(every) or len(roots) < 2:
            raise OptionError("Give a cover folder and one or more stego folders, all different.")
        list_files = {check_split_name(s): location(file) for s, file in (lists or {}).items()}
        folders = [list_splits(root) for root in roots]
        for folder in folders:
            if not folder.images:
                raise InputError(f"{folder.root} holds no images. Check the path.")
        pairing = Pairing(folders, list_files)
        headers = iter(
            treatment.read_headers([path for pair in pairing.pairs for path in pair.paths])
        )
        checked = [
            (pair, _matching(pair, list(islice(headers, len(roots))), treatment, pairing.faults))
            for pair in pairing.pairs
        ]
        pairs = [(pair, found) for pair, found in checked if found]
        faults = every_kind_first(pairing.faults)
        if not pairs:
            raise InputError(some(faults, 40, "\n") + "\nNo pair is left to convert.")

        images = [image for _, found in pairs for image in found]
        kinds = Counter(image.header for image in images)
        field, notes, warnings = treatment.settle(kinds, names_options=False)
        fields = ["cover", "stego", *(f"stego_{n}" for n in range(2, len(roots)))]
        if names and not len({"cover", *names}) == len(names) + 1 == len(roots):
            raise OptionError("Give each stego folder a name of its own, other than cover.")
        versions = {n: {"version": str(v)} for n, v in zip(fields[1:], names or (), strict=False)}
        self.schema = with_notes(
            {"name": Field("string")} | dict.fromkeys(fields, field),
            {name: treatment.note() | versions.get(name, {}) for name in fields},
        )
        self._names = Names([pair.name for pair, _ in pairs])
        self._columns = {
            name: ImageColumn([found[i] for _, found in pairs], treatment, field)
            for i, name in enumerate(fields)
        }
        if treatment.resize:
            warnings.append("Resizing destroys the stego signal. Use --crop to keep it.")
        splits = split_ranges(Counter(pair.split for pair, _ in pairs))
        self._traits = Traits(
            inputs=[str(path) for path in (*every, *list_files.values())],
            names_files=True,
            review=PairReview(self._names, {n: version_name(self.schema, n) for n in fields[1:]}),
            origins=pairing.splits.origins,
            doubt=pairing.splits.doubt,
            splits=splits,
            longest={"name": self._names.longest},
            rows_at_once=ROWS_AT_ONCE,
            account=used("file", len(images) + len(list_files)) + pairing.account,
            faults=faults,
            remedy="\n".join([*pairing.warnings, _REMEDY]),
            notes=notes,
            warnings=pairing.warnings + warnings,
        )

    def _prepared(self, request: Request) -> Source:
        arguments = inheriting(self._arguments, request.target)
        return self if arguments is self._arguments else self._reopened(arguments)

    def __len__(self) -> int:
        return len(self._names.table)

    def take(self, rows: Ints) -> Batch:
        images = {name: column.load(rows)[0] for name, column in self._columns.items()}
        return {"name": self._names.take(rows)} | images

    def fingerprint(self) -> str:
        columns = [column.fingerprint() for column in self._columns.values()]
        return digest(self.schema, self._traits.splits, self._names.table.fingerprint(), columns)

    def _values(self, name: str, rows: Ints) -> Batch:
        if name == CHANGED_AT:
            return {name: np.maximum.reduce([c.changed_at(rows) for c in self._columns.values()])}
        return {"name": self._names.take(rows)} if name == "name" else self.take(rows)

    def _frames(self, layout: Layout, rows: Ints) -> tuple[Ragged, Batch]:
        batch, images = {"name": self._names.take(rows)}, {}
        for name, column in self._columns.items():
            batch[name], images[name] = column.load(rows, keep_pixels=True)
        covers = images.pop("cover")
        observed = {"row": rows, "values": np.array([cover.size for cover in covers])}
        observed["cover"] = np.array([pixel_hash(cover) for cover in covers])
        for name, stegos in images.items():
            with SHORT_STEPS:
                changes = np.array([changes_in(a, b) for a, b in zip(covers, stegos, strict=True)])
            observed[f"{name} changed"], observed[f"{name} largest"] = changes.T
        if kind_of(self.schema["cover"]).holds_files:
            observed |= jpeg_changes({name: batch[name] for name in self._columns})
        return encode(layout, batch), observed | observe_untiled(self.schema, batch)


def _roots(
    cover: PathLike | Mapping[str, PathLike], stego: SplitPaths
) -> Sequence[Location | dict[str, Location]]:
    """Return the folder of each field, or its folders by split."""
    if not isinstance(cover, Mapping) and not isinstance(stego, Mapping):
        return [location(cover), *locations(stego)]
    if isinstance(cover, Mapping) and isinstance(stego, Mapping) and cover.keys() == stego.keys():
        each = [[*locations(cover[split]), *locations(stego[split])] for split in cover]
        if len({*map(len, each)}) == 1:
            return [dict(zip(cover, folders, strict=True)) for folders in zip(*each, strict=True)]
    raise OptionError("Give each split one cover folder, and the same number of stego folders.")


def _matching(
    pair: Pair, headers: list[Found | str], treatment: Treatment, faults: dict[str, list[str]]
) -> Sequence[Found]:
    """Return the pair's images, if all can be read and they agree."""
    found = [header for header in headers if isinstance(header, Found)]
    for fault in (header for header in headers if isinstance(header, str)):
        faults["unreadable"].append(fault)
    if len(found) < len(pair.paths):
        return ()
    kinds = [
        (image.header.shape[: 2 if treatment.channels else 3], image.header.dtype)
        for image in found
    ]
    if len(set(kinds)) > 1:
        described = ", ".join(
            f"{path} is {'x'.join(map(str, shape))} {dtype}"
            for path, (shape, dtype) in zip(pair.paths, kinds, strict=True)
        )
        faults["size"].append(f"The images of {pair.name} differ in size or depth: {described}.")
        return ()
    return found
