"""Writing a dataset's splits as Parquet files, in flat memory."""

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
from recordkit.storage.paths import Location, local_path
from recordkit.threads import read_ahead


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
        return {name: _write(dataset[name], file) for name, file in files.items()}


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
