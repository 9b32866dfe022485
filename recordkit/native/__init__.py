"""The loops that NumPy runs far under the machine's limit: in C if that was built, else in NumPy.

`reference` says what each does. `DESCRIPTION` says which of the two is in use.
"""

import sysconfig
from collections.abc import Callable

from recordkit.native import extensions, reference
from recordkit.native.reference import (
    Column,
    file_marks,
    frame,
    gather,
    page_crcs,
    place_blocks,
    read_spans,
    unpack_bits,
)

__all__ = [
    "DESCRIPTION",
    "JPEG_DECODER",
    "Column",
    "copy_spans",
    "count_varints",
    "file_marks",
    "find_values",
    "frame",
    "gather",
    "index_bounds",
    "jpeg_shapes",
    "page_crcs",
    "place_blocks",
    "read_coefficients",
    "read_spans",
    "read_varints",
    "reference",
    "render",
    "unpack_bits",
]

copy_spans: Callable[..., None] | None = None  # See spans.h.
find_values: Callable[..., bool] | None = None
index_bounds: Callable[..., None] | None = None
count_varints: Callable[..., None] | None = None  # See varints.h.
read_varints: Callable[..., bool] | None = None
render: Callable[..., None] | None = None  # See render.h.
jpeg_shapes: Callable[..., None] | None = None
JPEG_DECODER: object = None  # See jpeg.c.
read_coefficients: Callable[..., bool] | None = None

if extensions.SWITCHED_OFF:
    DESCRIPTION = "NumPy, since RECORDKIT_NATIVE is 0"
elif _kernels := extensions.kernels:
    DESCRIPTION = f"C ({_kernels.instruction_sets()[-1]})"
    frame, gather, unpack_bits = _kernels.frame, _kernels.gather, _kernels.unpack_bits
    file_marks, read_spans = _kernels.file_marks, _kernels.read_spans
    copy_spans, find_values = _kernels.copy_spans, _kernels.find_values
    index_bounds = _kernels.index_bounds
    count_varints, read_varints = _kernels.count_varints, _kernels.read_varints
    page_crcs = _kernels.page_crcs
    place_blocks, render, jpeg_shapes = _kernels.place_blocks, _kernels.render, _kernels.jpeg_shapes
    if _jpeg := extensions.jpeg:
        JPEG_DECODER, read_coefficients = _jpeg.DECODER, _jpeg.read_coefficients
        DESCRIPTION += ", with libjpeg-turbo"
elif sysconfig.get_config_var("Py_GIL_DISABLED"):
    DESCRIPTION = "NumPy, since the C kernels are not built for free-threaded Python"
else:
    DESCRIPTION = "NumPy. For the faster C kernels, install recordkit again with a C compiler"
