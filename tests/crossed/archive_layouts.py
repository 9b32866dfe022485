"""Other layouts of the tars and HDF5 files that the axis `source` writes."""

import tarfile

import numpy as np

import recordkit as rk
from tests.oracles import write_tar


def scattered(file):
    """Rewrite a tar with each ending's members together, and a dot in each stem."""
    with tarfile.open(file) as archive:
        members = sorted(archive, key=lambda member: member.name.partition(".")[2])
        contents = {f"shot.{each.name}": archive.extractfile(each).read() for each in members}
    return write_tar(file, contents)


def in_two_files(file):
    """Move the labels of an HDF5 file to one beside it. Return both."""
    import h5py

    x, y = (file.with_stem(f"{file.stem}_{side}") for side in "xy")
    with h5py.File(file.rename(x), "a") as first, h5py.File(y, "w") as second:
        first.copy("label", second)
        del first["label"]
    return x, y


def read_two_files(pairs, rows):
    return rk.sources.Hdf5([file for pair in pairs for file in pair], **rows.taking("label"))


def write_groups(rows, path):
    import h5py

    with h5py.File(path.with_suffix(".h5"), "w") as file:
        for number, row in enumerate(rows.rows):
            for name, value in row.items():
                dtype = rows.columns[name].field.dtype if name in rows.columns else "int64"
                cell = value if isinstance(value, str) else np.array(value, dtype)
                file[f"sample_{number}/{name}"] = cell
    return path.with_suffix(".h5")


def read_groups(files, rows):
    return rk.sources.Hdf5(files, fields=[*rows.rows[0]], **rows.taking("label"))
