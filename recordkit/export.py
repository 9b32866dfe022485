"""Writing a dataset's splits as Parquet files, in flat memory."""

import logging
import re
from contextlib import nullcontext
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq

from recordkit.dataset.as_table import arrow_tables
from recordkit.dataset.dataset import Dataset
from recordkit.dataset.split import Split, view_of
from recordkit.errors import OptionError
from recordkit.parallel.progress import Bar
from recordkit.storage.local import exclusive
from recordkit.storage.medium import medium_of
from recordkit.storage.output import Output
from recordkit.storage.paths import Location, local_path, reading
from recordkit.threads import read_ahead

log = logging.getLogger("recordkit")

_README, _BESIDE_README = "README.md", ".huggingface.yaml"  # `datasets` reads both.
_MARK = "# Written by recordkit export, so that datasets.load_dataset finds the splits."
_OURS = re.compile(rb"(---\n)?%s\nconfigs:\n([- ] .*\n)+(---\n)?" % re.escape(_MARK.encode()))


def export_splits(dataset: Dataset, folder: Location, overwrite: bool) -> dict[str, int]:
    """Return the size of each split's file. A file has its name only once it is whole."""
    files = {name: folder / f"{name}.parquet" for name in dataset}
    is_folder = medium_of(folder).can_rename
    with exclusive(local_path(folder), "export") if is_folder else nullcontext():
        for file in files.values():
            if file.exists() and not overwrite:
                raise OptionError(f"{file} exists. Choose another folder, or pass --overwrite.")
            for leftover in folder.glob(f"{file.name}.{'[0-9a-f]' * 8}.tmp") if is_folder else ():
                local_path(leftover).unlink()
        card, text = _card_in(folder), _configs(list(dataset))
        text = b"---\n%s---\n" % text if card and card.name == _README else text
        if card and card.exists() and not overwrite and _text_of(card) != text:
            raise OptionError(
                f"{card} lists another export. Choose another folder, or pass --overwrite."
            )
        sizes = {name: _write(dataset[name], file) for name, file in files.items()}
        if card:
            with Output(card) as output:
                output.write(text)
                output.publish()
        return sizes


def _configs(splits: list[str]) -> bytes:
    """Left to the names of the files, `datasets` would join eval to test, and others to train."""
    lines = [_MARK, "configs:", "- config_name: default", "  data_files:"]
    taken = set(splits)
    for split in splits:
        name = split.replace("-", "_")  # It allows no hyphen.
        while name != split and name in taken:
            name += "_"
        taken.add(name)
        lines += [f'  - split: "{name}"', f'    path: "{split}.parquet"']
    return "\n".join([*lines, ""]).encode()


def _card_in(folder: Location) -> Location | None:
    """Return the file that lists the splits. One that a user wrote or added to is never replaced."""
    for name in (_README, _BESIDE_README):
        text = _text_of(folder / name)
        if not text or _OURS.fullmatch(text):
            return folder / name
        if re.search(rb"(?m)^configs:", text):
            break
    log.warning(
        f"{folder / name} is left as it is. Check that its `configs:` lists each split's file."
    )
    return None


def _text_of(file: Location) -> bytes:
    with reading(file):
        return file.read_bytes() if file.exists() else b""


def _write(split: Split, file: Location) -> int:
    with (
        Output(file) as output,
        Bar(desc=split.name, total=len(split), disable=None, leave=False) as bar,
    ):
        sink, writer = pa.PythonFile(SimpleNamespace(write=output.write, closed=False), "w"), None
        try:
            for table in read_ahead(arrow_tables(view_of(split))):
                writer = writer or pq.ParquetWriter(sink, table.schema, write_page_checksum=True)
                writer.write_table(table)
                bar.update(len(table))
        finally:
            if writer:
                writer.close()
        output.publish()
        return output.size
