import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from recordkit.sources.arrow import json_lines, json_types


@pytest.fixture
def read(new_folder):
    def convert(content, on_error="fail", **options):
        (file := new_folder() / "a.jsonl").write_bytes(
            content if type(content) is bytes else content.encode()
        )
        source = rk.sources.Jsonl(file, **options)
        dataset = rk.convert(
            source, new_folder(), split="train=1", shuffle=False, on_error=on_error
        )
        return dataset["train"].to_arrow().to_pylist()

    return convert


@pytest.fixture(autouse=True, params=[1, 1000])
def small_blocks(monkeypatch, request):
    monkeypatch.setattr(json_lines, "_FIRST_BLOCK", request.param)
    monkeypatch.setattr(json_lines, "_BLOCK", request.param)


def filled(value):
    """Leave out nulls: a key that a row lacks comes back as one."""
    if isinstance(value, dict):
        return {key: filled(each) for key, each in value.items() if each is not None}
    return value


def test_real_rows_equal_what_json_reads(real_data, read):
    content = (real_data / "jsonl/HumanEval.jsonl.gz").read_bytes()
    assert read(content) == [json.loads(line) for line in gzip.decompress(content).splitlines()]


KEYS = {
    "n": st.integers(-(2**63), 2**63 - 1),
    "big": st.integers(0, 2**64 - 1),
    "x": st.integers(-99, 99) | st.floats(allow_nan=False),
    "day": st.dates().map(str) | st.text(max_size=3),
    "ids": st.lists(st.none() | st.integers(0, 9), max_size=3),
    "more": st.fixed_dictionaries(
        {"a": st.none() | st.booleans()}, optional={"b": st.text(max_size=1)}
    ),
}
ROW = st.fixed_dictionaries(
    {"id": st.just(1)}, optional={k: st.none() | v for k, v in KEYS.items()}
)


@pytest.mark.slow
@given(rows=st.lists(ROW, min_size=1, max_size=6))
def test_types_come_from_all_the_rows(read, rows):
    assert [*map(filled, read("\n".join(map(json.dumps, rows))))] == [*map(filled, rows)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(read, encoding):
    text = '{"a": "café au lait\u2028"}\r\n\r\n  {"a": "2020-01-01"}\r\n{}\r\n\r\n'
    assert read(text.encode(encoding)) == [
        {"a": "café au lait\u2028"},
        {"a": "2020-01-01"},
        {"a": None},
    ]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"a": 1.5', "not valid JSON"),
        ('{"a": 1} {"a": 2}', "not valid JSON"),
        ("null", "null, not an object"),
        ('{"a": "1"}', "'a' is text, and a number in other places"),
        ('{"a": true}', "'a' is true or false"),
        ('{"a": 9007199254740993}', "no type holds that"),
        ('{"s": "\\ud800"}', "surrogate"),
        ('{"b": ' + "[" * 99 + "]" * 99 + "}", "nested over 32 deep"),
        ('{"a": ' + "[" * 99_999 + "]" * 99_999 + "}", "nested over 32 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_line_is_named_or_skipped(read, line, said):
    good = '{"a": 0.5, "s": "x"}\n'
    with pytest.raises(rk.InputError, match=f"a.jsonl, line 4: .*{said}"):
        read(text := f"{good * 3}{line}\n{good}")
    assert read(text, "skip") == [json.loads(good)] * 4


def test_no_number_is_rounded_whichever_comes_first(read):
    for lines in '{"a": 9007199254740993}\n{"a": 0.5}', f'{{"a": -1}}\n{{"a": {2**63}}}':
        with pytest.raises(rk.InputError, match=r"a.jsonl.*'a'.*no (one )?type holds"):
            read(lines)


def test_dropped_keys_may_hold_anything(read, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(json_types, "MAX_KEYS", 200)
    rows = [{"a": n, "b": [n, "x"][n % 2], "map": {f"k{n}": 1}} for n in range(210)]
    text = "\n".join(map(json.dumps, rows))
    assert read(text, drop="b,map") == read(text, fields="a") == [{"a": n} for n in range(210)]
    with pytest.raises(rk.InputError, match=r"over 200 different keys.*'map'"):
        read(text, drop="b")


@pytest.mark.parametrize("indent", [None, 1])
def test_one_document_is_told_from_lines(read, indent):
    with pytest.raises(rk.InputError, match="one JSON document"):
        read(json.dumps([{"a": 1}], indent=indent))


def test_a_file_that_fails_half_way_leaves_no_trace(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"x": 1, "y": 1}\n' * 600)[:-4])
    (tmp_path / "b.jsonl").write_text('{"x": 2}\n{"x": null}\n')
    source = rk.sources.Jsonl(tmp_path, encoding="utf-8", drop="y")
    dataset = rk.convert(source, tmp_path / "out", split="train=1", shuffle=False, on_error="skip")
    assert list(dataset["train"]) == [{"x": 2}, {"x": None}]
