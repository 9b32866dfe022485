"""Which spans share a read, and that each still gets its own bytes."""

from itertools import pairwise

import numpy as np
import pytest

from recordkit.storage.input_file import InputFile
from recordkit.storage.nearby import merge_nearby
from recordkit.storage.tables import FileTable


@pytest.mark.parametrize(
    ("gap", "reach", "expected"),
    [
        (0, None, [(0, 20), (25, 30), (100, 150)]),
        (4, None, [(0, 20), (25, 30), (100, 150)]),
        (5, None, [(0, 30), (100, 150)]),
        (70, None, [(0, 150)]),
        (5, 25, [(0, 20), (25, 30), (100, 140), (140, 150)]),
    ],
)
def test_spans_share_a_read_within_the_gap_and_the_reach(gap, reach, expected):
    spans = [(0, 10), (10, 20), (10, 20), (25, 30), (100, 140), (140, 150)]
    reads = merge_nearby(*np.array(spans).T, gap, reach)
    assert list(zip(reads.starts, reads.ends, strict=True)) == expected
    assert [(spans[a][0], spans[b - 1][1]) for a, b in pairwise(reads.edges)] == expected


@pytest.mark.parametrize("width", [0, 3, 5000, 20_000])
def test_a_file_gives_any_rows(tmp_path, width):
    random = np.random.default_rng(0)
    array = random.integers(0, 256, (1000, width), np.uint8)
    (path := tmp_path / "rows.bin").write_bytes(b"header" + array.tobytes())
    table = FileTable(InputFile.of(path), 6, array.shape, array.dtype)
    picks = [[], [4, 4], [4, 5, 7, 6], [0, 0, 2], [*range(1000)], [*range(999, 0, -9)]]
    for rows in *picks, random.integers(0, 1000, 300):
        rows = np.array(rows, np.int64)
        np.testing.assert_array_equal(table.take(rows), array[rows])
