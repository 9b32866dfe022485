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

# `datasets` reads this as it does the head of a README. Being hidden, it lets pandas read the folder.
_SPLITS_FILE = ".huggingface.yaml"
_MARK = "# Written by recordkit export, so that datasets.load_dataset finds the splits."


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
        listing, text = folder / _SPLITS_FILE, _configs(list(dataset))
        if not overwrite and _text_of(listing) not in (b"", text):
            raise OptionError(
                f"{listing} lists other files. Choose another folder, or pass --overwrite."
            )
        sizes = {name: _write(dataset[name], file) for name, file in files.items()}
        if re.search(rb"(?m)^configs:", _text_of(readme := folder / "README.md")):
            log.warning(f"{readme} has its own `configs:`. Check that they list each split's file.")
        else:
            with Output(listing) as output:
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
