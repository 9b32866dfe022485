"""The compression of an HDF5 dataset, where h5py needs a plugin to undo it."""

from importlib import import_module
from typing import Any

_NAMES = {307: "bzip2", 32001: "Blosc", 32004: "LZ4", 32008: "Bitshuffle", 32015: "Zstandard"}


def missing_filter(dataset: Any) -> str | None:
    """Say why a chunked dataset cannot be unpacked. hdf5plugin is loaded only if it is needed."""
    if not _unknown_filters(dataset):
        return None
    try:
        import_module("hdf5plugin")  # This registers its filters.
        remedy = "hdf5plugin lacks it too. Name its folder in HDF5_PLUGIN_PATH, or save with gzip"
    except ImportError:
        remedy = "Install it with: pip install hdf5plugin"
    unknown = _unknown_filters(dataset)
    return f"needs the filter {unknown[0]}, which h5py lacks. {remedy}" if unknown else None


def _unknown_filters(dataset: Any) -> list[str]:
    from h5py import h5z

    settings, unknown = dataset.id.get_create_plist(), []
    for place in range(settings.get_nfilters()):
        number, _, _, stored_name = settings.get_filter(place)
        if h5z.filter_avail(number) or not dataset.id.get_num_chunks():
            continue
        # A writer that lacked the filter too has marked it as skipped.
        if not dataset.id.get_chunk_info(0).filter_mask >> place & 1:
            name = _NAMES.get(number) or stored_name.decode(errors="replace").partition(";")[0]
            unknown.append(f"{number} ({name})" if name else str(number))
    return unknown
