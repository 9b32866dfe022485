"""A row past the limit is refused before the rest of it is read."""

import gzip
import tracemalloc

import pytest

import recordkit as rk
from recordkit.sources.csv import chunks, dialect, lines

LIMIT, LONG = 100_000, 20_000_000
ROWS = b"a,b\n" + b"1,x\n" * 500


@pytest.fixture(autouse=True)
def _small_limit(monkeypatch):
    for module in lines, dialect:
        monkeypatch.setattr(module, "LONGEST_ROW", LIMIT)
    monkeypatch.setattr(chunks, "_CHUNK_CHARACTERS", LIMIT // 10)


def taken(source, tmp_path):
    return rk.convert(source, tmp_path / "out", split="train=1", shuffle=False)["train"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "options", "start", "unit", "words"),
    [
        ("Csv", {}, b"", b"x", "line 1 has over 100,000 characters"),
        ("Csv", {}, b"a,b\n1,", b"x", "line 2 has over"),
        ("Csv", {}, ROWS + b"1,", b"x", "line 502 has over"),
        ("Csv", {"footer_rows": 1}, ROWS, b"x", "line 502 has over"),
        ("Csv", {"skip_rows": 1}, b"", b"x", "line 1 has over"),
        ("Csv", {"encoding": "utf-8"}, ROWS + b"\xff", b"x", "line 502: the text is not utf-8"),
        ("Csv", {}, ROWS + b'1,"', b"x\n", "line 502: the quote in column 2 goes on for over"),
        ("Csv", {}, b'a,b\n1,"', b"x" * 49_999 + b"\n", "line 2: the quote in column 2 goes on"),
        ("Csv", {}, ROWS + b'1,"', b'long\n","', "line 502: the quote in column \\d+ goes on"),
        ("Jsonl", {}, b'{"a": "b"}\n{"a": "', b"x", "line 2 has over"),
        ("Images", {}, b"a.png 1\r\nb.png 2\r\n", b"x", "line 3 is too long"),
    ],
    ids=range(11),
)
def test_a_long_row_is_never_held(tmp_path, source, options, start, unit, words):
    (file := tmp_path / "long.gz").write_bytes(gzip.compress(start + unit * (LONG // len(unit)), 1))

    def refused():
        with pytest.raises(rk.InputError, match=words):
            taken(getattr(rk.sources, source)(file, **options), tmp_path)

    refused()  # So that imports are not counted.
    tracemalloc.start()
    try:
        refused()
        assert tracemalloc.get_traced_memory()[1] < LONG / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "cell", ["x" * (LIMIT - 2), '"' + "x\n" * (LIMIT // 2 - 3) + 'xx"'], ids=len
)
def test_rows_at_the_limit_are_read(tmp_path, cell):
    (file := tmp_path / "a.csv").write_bytes(ROWS + f"2,{cell}\n".encode() * 2 + b"3,y\n")
    found = taken(rk.sources.Csv(file), tmp_path)["b"][-3:]
    assert list(found) == [cell.strip('"'), cell.strip('"'), "y"]
