"""The images of a source with all that describes them: folders, lists, a table and captions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordkit.account import Account, used
from recordkit.dataset.split_names import Splits
from recordkit.errors import InputError, OptionError
from recordkit.schema import Schema
from recordkit.sources.files import SplitPaths
from recordkit.sources.images.captions import caption_files, read_captions
from recordkit.sources.images.entries import Entries, Entry, Faults, find_entries, from_folders
from recordkit.sources.images.folders import Listing, left_out_files, not_images, plain_path
from recordkit.sources.images.keys import check_column
from recordkit.sources.images.label_table import LabelTable, TableChoices
from recordkit.sources.images.list_columns import ListReader
from recordkit.sources.images.mask_folder import MaskFolder
from recordkit.sources.images.table_kinds import metadata_files, table_source
from recordkit.sources.images.text_columns import TextColumns
from recordkit.sources.path_source import recorded
from recordkit.storage.paths import PathLike
from recordkit.text import plural

_TAKEN = "name", "image", "label"


@dataclass
class Described:
    entries: list[Entry]
    splits: Splits
    others: Sequence[PathLike]  # The files beside the images.
    account: Account  # Of all files but those and the images.
    lists: Sequence[str] = ()
    table: LabelTable | None = None
    label: str | None = None  # The column that the classes come from, or "folder".
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_caption_files: bool = False

    def text_columns(
        self, entries: Sequence[Entry], captions: bool, target: Schema | None, read: Sequence[str]
    ) -> TextColumns:
        """Return the lists' other columns and the captions, and finish the account.

        `read` are the files of the table.
        """
        names = dict.fromkeys(name for entry in entries for name in entry.cells)
        columns: dict[str, Sequence[str | None]] = {
            f"list_{name}" if name in _TAKEN else name: [e.cells.get(name) or None for e in entries]
            for name in names
        }
        files = caption_files([entry.path for entry in entries], self.others)
        beside = [*dict.fromkeys(filter(None, files))]
        self.has_caption_files = bool(beside)
        has_one = "caption" in columns or bool(self.table and "caption" in self.table.fields)
        if captions and has_one:
            raise OptionError(
                "The field 'caption' is taken. Use --rename or --drop on that column."
            )
        if captions and not beside and not target:
            raise InputError(
                f"--captions reads a .txt file beside each image, and none has one, not even "
                f"{entries[0].path}. Check the folder, or leave the option out."
            )
        if captions := captions or bool(beside and target and "caption" in target and not has_one):
            columns["caption"] = read_captions(files, self.warnings)
            self.account += used("file", len(beside))
            if lacking := files.count(None):
                self.notes.append(f"{plural(lacking, 'image')} without a caption: it is optional.")
        else:
            self.account += left_out_files("that --captions would read as captions", beside)
        told = {*map(plain_path, [*read, *self.lists, *beside])}
        self.account += not_images([path for path in self.others if plain_path(path) not in told])
        return TextColumns(columns, target, "caption" * captions)


def describe(
    path: SplitPaths,
    lists: Mapping[str, PathLike],
    labels: Any,
    asked: TableChoices,
    faults: Faults,
    masks: MaskFolder,
) -> Described:
    """Find the images, and read the table that is given, or that lies among them."""
    reader = ListReader(asked.key, asked.label, recorded(asked.target, "label").get("label"))
    if reader.inherited == "folder":
        reader.label, reader.inherited = reader.label or "folder", None
    found = find_entries(path, lists, reader, faults)
    if isinstance(found, Entries):
        if labels is not None:
            raise OptionError("--labels goes with a folder alone. A list may have more columns.")
        return _from_lists(found, reader)
    found, by_folder = masks.without_masks(found), reader.label == "folder"
    if labels is not None:
        return _with_table(found, labels, asked, by_folder, faults)
    warnings = []
    if metadata := metadata_files(found.others):
        try:
            return _with_table(found, metadata, asked, by_folder, faults)
        except (InputError, OptionError) as error:
            if asked.key or asked.label not in (None, "folder"):
                raise
            warnings.append(f"{error} So the table is not read. To set how, name it with --labels.")
    if asked.key or asked.label not in (None, "folder"):
        flag = "--key" if asked.key else "--label"
        raise OptionError(f"{flag} names a column of a list, or of a table: pass --labels FILE.")
    entries, splits = from_folders(found, faults, True)
    return Described(entries, splits, found.others, found.passed_over, warnings=warnings)


def _from_lists(found: Entries, reader: ListReader) -> Described:
    for flag, name in ("--key", reader.key), ("--label", reader.label):
        if name and name != "folder":
            if not reader.columns:
                raise OptionError(f"{flag} names a column, and {found.lists[0]} has only one.")
            check_column(flag, name, reader.columns, found.lists[0])
    account = found.account + reader.account + used("file", len(found.lists))
    label = reader.label or next(iter(reader.labels), None)
    described = Described(found.entries, found.splits, found.others, account, found.lists)
    described.label, described.warnings = label, reader.warnings
    return described


def _with_table(
    listing: Listing, table: Any, asked: TableChoices, by_folder: bool, faults: Faults
) -> Described:
    """A table that is given replaces the folders' classes. One that is only found leaves them."""
    own: Faults = defaultdict(list)
    source, column = table_source(table), asked.label or recorded(asked.target, "label")
    by_folder = by_folder and "folder" not in source.schema
    entries, splits = from_folders(listing, own, by_folder or not (asked.is_given or column))
    if any(own.values()) and not by_folder:  # Then the folders are not classes.
        own.clear()
        entries, splits = from_folders(listing, own, False)
    read = LabelTable(source, asked, entries, own)
    for kind, each in own.items():
        faults[kind] += each
    label = "folder" if by_folder else read.label
    return Described(read.entries, splits, listing.others, listing.passed_over, (), read, label)
