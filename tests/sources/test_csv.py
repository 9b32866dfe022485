import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pyarrow
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.dataset.dataset import contents_of
from recordkit.sources.csv import chunks
from tests.oracles import everything, examples

CLEAN = 'id,name,price,zip\n1,Zoë,1.5,007\n2,"Ng, A",2250.25,010\n3,"two\nlines",-0.125,999\n'
SEMICOLONS = 'id;name;price;zip\n1;Zoë;1,5;007\n2;Ng, A;2250,25;010\n3;"two\nlines";-0,125;999\n'
EXPECTED = [
    {"id": 1, "name": "Zoë", "price": 1.5, "zip": "007"},
    {"id": 2, "name": "Ng, A", "price": 2250.25, "zip": "010"},
    {"id": 3, "name": "two\nlines", "price": -0.125, "zip": "999"},
]
HEAD, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(new_folder):
    def convert(*contents, on_error="fail", **options):
        folder = new_folder()
        for number, content in enumerate(contents):
            data = content.encode() if isinstance(content, str) else content
            (folder / f"{number}.csv").write_bytes(data)
        source = rk.sources.Csv(folder / "*.csv", **options)
        return rk.convert(
            source, folder / "out", split="train=1", shuffle=False, on_error=on_error
        )["train"]

    return convert


FORMS = {
    "clean": [CLEAN],
    "no final newline": [CLEAN[:-1]],
    "semicolons and decimal commas": [SEMICOLONS],
    "tabs": [SEMICOLONS.replace(";", "\t")],
    "grouped thousands": [SEMICOLONS.replace("2250", "2.250")],
    "quoted thousands": [CLEAN.replace("2250.25", '"2,250.25"')],
    "bom": [CLEAN.encode("utf-8-sig")],
    "utf-16": [CLEAN.encode("utf-16")],
    "utf-16 with no mark": [CLEAN.encode("utf-16-be")],
    "windows-1252": [CLEAN.encode("cp1252")],
    "crlf": [CLEAN.replace("\n", "\r\n")],
    "cr": [CLEAN.replace("\n", "\r")],
    "gzip": [gzip.compress(CLEAN.encode())],
    "bz2": [bz2.compress(CLEAN.encode())],
    "xz": [lzma.compress(CLEAN.encode())],
    "zstd": [pyarrow.compress(CLEAN.encode(), "zstd", asbytes=True)],
    "blank rows": [f"\n{HEAD}\n\n,,,\n{BODY}  \n,,,\n"],
    "title": [f"Prices\n{CLEAN}"],
    "padded title": [f"Prices,,,\n,,,\n{CLEAN}"],
    "title with commas": [f"Prices, by item\nexported 2024\n\n{SEMICOLONS}"],
    "comments": [f"# made by a tool, v1\n{CLEAN}"],
    "sep line": [f"sep=;\n{SEMICOLONS}"],
    "stray spaces": [CLEAN.replace(",", " , ").replace("Ng ,  A", "Ng, A")],
    "delimiter ends each row": [HEAD + "\n" + BODY.replace("7\n", "7,\n").replace("0\n", "0,\n")],
    "and the header": [CLEAN.replace("\n", ",\n").replace("two,", "two")],
    "files run together": [f"{HEAD}\n1,Zoë,1.5,007\n\ufeff{HEAD}\n{BODY.partition(chr(10))[2]}"],
    "files that differ harmlessly": [
        f"{HEAD}\n1,Zoë,1.5,007\n",
        f"{HEAD}\n",
        'ZIP;Price; name;id\r\n010;2250,25;Ng, A;2\r\n999;-0,125;"two\nlines";3'.encode("utf-16"),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_give_the_same_records(read, form):
    split = read(*FORMS[form])
    assert str(split.schema) == "id:int64,name:string,price:float64,zip:string"
    assert list(split) == EXPECTED


@pytest.mark.slow
@settings(max_examples=150)
@given(
    rows=st.lists(
        st.lists(st.text('ab", ;\né', max_size=6), min_size=2, max_size=2), min_size=1, max_size=25
    ),
    delimiter=st.sampled_from(",;\t"),
    chunk=st.sampled_from([5, 40, 10**6]),
    quote_all=st.booleans(),
)
def test_any_text_that_the_csv_module_writes_comes_back(
    read, monkeypatch, rows, delimiter, chunk, quote_all
):
    monkeypatch.setattr(chunks, "_CHUNK_CHARACTERS", chunk)
    rows = [
        [str(n), *(cell if quote_all else cell.strip(" ") for cell in row)]
        for n, row in enumerate(rows)
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=int(quote_all)).writerows(
        [["n", "a", "b"], *rows]
    )
    assert [
        [str(r["n"]), r["a"], r["b"]] for r in read(text.getvalue(), delimiter=delimiter)
    ] == rows


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["9007199254740993", "-1"], "int64", [9007199254740993, -1]),
        (["18446744073709551615", "0"], "uint64", [2**64 - 1, 0]),
        (["18446744073709551616", "0"], "string", None),
        (["9007199254740993", "0.5"], "string", None),
        (["0x1F", "1"], "string", None),
        (["+4915112345678", "1"], "string", None),
        (["2024-01-02", "2024-01-03"], "string", None),
        (["NA", "US"], "string", None),
        (["+5", "\u22123"], "int64", [5, -3]),
        (["0.1", "1e-320", "-inf", "7"], "float64", [0.1, 1e-320, -np.inf, 7]),
        (["1.0", "2"], "float64", [1, 2]),
        (['"1,234,567"', "5"], "int64", [1234567, 5]),
        (["TRUE", "false"], "bool", [True, False]),
    ],
)
def test_types_never_change_a_value(read, cells, dtype, values):
    split = read("n,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    assert split.schema["x"].dtype == dtype
    assert everything(split)["x"].tolist() == (values or cells)


def test_types_come_from_all_rows_of_all_files(read, monkeypatch, caplog):
    monkeypatch.setattr(chunks, "_CHUNK_CHARACTERS", 50)
    split = read("a,b,c\n" + "1,,1\n" * 99 + "1,7,x\n", "a,b,c\n1.5,8,2\n")
    assert str(split.schema) == "a:float64,b:int64,c:string"
    assert [split[0]["b"], split[100]] == [None, {"a": 1.5, "b": 8, "c": "2"}]
    assert "because of 'x' in" in caplog.text
    assert "0.csv, line 101" in caplog.text


GAPS = "n,x,word,kind\n1,0.5,a,cat\n,NA,,\n3,2.5,c,dog\n"


def test_a_missing_cell_is_never_an_invented_value(read, caplog):
    caplog.set_level("INFO", "recordkit")
    split = read(GAPS, label="kind")
    assert examples(split.files)[1] == {"x": [np.float64("nan").tobytes()], "word": [b""]}
    assert split.schema["kind"] == rk.Field("int64", classes=["cat", "dog"], optional=True)
    assert "Missing cells: n 1, x 1, word 1, kind 1." in caplog.text
    filled = read(GAPS, label="kind", defaults={"n": -1, "x": 0, "word": "?", "kind": "bird"})
    assert filled[1] == {"n": -1, "x": 0, "word": "?", "kind": 0}
    assert not any(field.optional for field in filled.schema.values())


def test_the_options_of_the_command(cli, tmp_path):
    (tmp_path / "a.csv").write_text("007,1,0.1,x,5\n008,2,0.2,y,3\n")
    options = (
        "--no-header --names id,a,b,junk,y --drop junk --column id:uint8 --features b,a --label y"
    )
    assert (
        cli(
            "convert",
            "csv",
            tmp_path / "a.csv",
            "-o",
            tmp_path / "o",
            "--no-shuffle",
            *options.split(),
        )[0]
        == 0
    )
    assert json.loads(cli("head", tmp_path / "o", "--json")[1]) == [
        {"features": [float(np.float32(0.1)), 1], "id": 7, "y": 5}
    ]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN + "4,x\n", {}, r"0\.csv, line 6 has 2 cells"),
        (CLEAN + "4,x,1,2,3\n", {}, "line 6 has 5 cells"),
        ('a,b\n1,"open\n2,x\n3,y\n', {}, "line 2: the quote in column 2 is never closed"),
        ('a,b\n1,"open\n2,"x"\n3,y\n', {"on_error": "skip"}, "line 2: text follows"),
        (
            CLEAN,
            {"columns": {"price": "int64"}},
            "line 2, column 'price': '1.5' does not fit int64",
        ),
        (CLEAN, {"columns": {"zip": "uint8"}}, "line 4, column 'zip': '999'"),
        ("a,b\n1,1e39\n", {"features": ["b"]}, "line 2, column 'b': '1e39' does not fit float32"),
        ("a,b\n1,1e999\n", {}, "line 2, column 'b'"),
        ("a;b\nx;1.234\ny;2.500\n", {}, "--decimal"),
        ('a,b\nx,"1,234"\n', {}, "--decimal"),
        ("x\n1,5\n2,25\n3,75\n", {}, "--delimiter"),
        ("a,b;c\nd,e;f\n", {}, "--delimiter"),
        ("a b\n1 2\n3 4\n", {}, "--delimiter space"),
        ("land,2019,2020\nx,5,7\n", {}, "--header or --no-header"),
        ("a,b\nkg,m\n1,2\n3,4\n5,6\n", {}, "--skip-rows 1"),
        (
            b"a,b\n" + "é,1\n".encode() * 20_000 + b"\xe9,2\n",
            {},
            "line 20002: the text is not utf-8",
        ),
        (gzip.compress(CLEAN.encode())[:-9], {}, "gzip is damaged"),
        (b"PK\x03\x04", {}, "zip is damaged"),
        (b"\xd0\xcf\x11\xe0", {}, "Save it as CSV"),
        ("a,b\n,(kg)\n1,2\n3,4\n5,6\n", {}, "both look like headers"),
        ("a,b,c\n,$,-\nx,2,1\ny,4,1\nz,6,1\n", {}, "both look like headers"),
        ("#DIV/0!,3.5\n4.9,3.0\n4.7,3.2\n", {}, "--no-header"),
        (CLEAN + "Total,,2251.625,\n", {}, "line 6: .* --footer-rows 1"),
        ("", {}, "no rows"),
        ("a,b\n", {}, "no rows"),
        (CLEAN, {"label": "nope"}, "no column 'nope'"),
        (GAPS, {"defaults": {"n": "many"}}, "is not int64"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_its_place_and_cause(
    read, content, options, cause
):
    with pytest.raises(rk.InputError, match=cause):
        read(content, **options)


def test_the_options_settle_what_is_ambiguous(read):
    assert list(read(CLEAN + "Total,,2251.625,\nSource: us\n\n", footer_rows=2)) == EXPECTED
    assert read("a;b\nx;1.234\n", decimal=",")[0]["b"] == 1234
    assert read("a;b\nx;1.234\n", decimal=".")[0]["b"] == 1.234
    assert read("a;b;c\nx;1.234;0,5\n")[0]["b"] == 1234
    assert read("x\n1,5\n2,25\n", delimiter=";")[1]["x"] == 2.25
    assert read("a  b\n 1 2\n", delimiter="space")[0] == {"a": 1, "b": 2}
    assert read("land,2019,2020\nx,5,7\n", header=True)[0]["2020"] == 7


def test_a_header_above_a_blank_line_is_not_a_title(read):
    assert [record["a"] for record in read("a,b\n\nx,\ny,z,\nw,v,\nq,r,\n")] == list("xywq")


def test_skipped_rows_are_listed(read):
    split = read(
        CLEAN + "4,x\n5,y,oops,1\n6,z,1,2\n", columns={"price": "float32"}, on_error="skip"
    )
    assert everything(split)["id"].tolist() == [1, 2, 3, 6]
    first, second = contents_of(rk.open(split.files[0].rpartition("/")[0])).manifest.skipped
    assert ("line 6" in first, "line 7" in second) == (True, True)


def test_files_with_other_columns_are_refused_and_stray_quotes_warned_of(read, caplog):
    with pytest.raises(rk.InputError, match=r"1\.csv has the column 'c'"):
        read("a,b\n1,2\n", "a,b,c\n1,2,3\n")
    read('a,b,c\n1,2,"five\n3,4,x\n5,6,inch"\n7,8,y\n')
    assert "line 2: the quoted value of 'c' runs over lines" in caplog.text


@pytest.mark.parametrize(
    ("name", "delimiter", "count"),
    [
        ("iris", ",", 150),
        ("penguins_raw", ",", 344),
        ("winequality-red", ";", 1599),
        ("winequality-red-decimal-comma", ";", 1599),
        ("castle-solutions-2", ",", 902),
    ],
)
def test_real_files_equal_the_csv_module(real_data, read, name, delimiter, count):
    path = real_data / "csv" / f"{name}.csv"
    split = read(path.read_bytes())
    with open(path, encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=delimiter))[-count:]
    assert len(split) == count
    for record, row in zip(split, rows, strict=True):
        for value, cell in zip(record.values(), row, strict=True):
            if isinstance(value, str):
                assert value in (cell, cell.strip())
            elif cell == "NA":
                assert value is None or np.isnan(value)
            else:
                assert value == float(cell.replace(",", "."))


def test_the_two_wine_files_agree(real_data, read):
    comma, point = (path.read_bytes() for path in sorted((real_data / "csv").glob("wine*")))
    assert list(read(comma, drop="Id")) == list(read(point))


@pytest.mark.slow
def test_iris_trains(real_data, cli, tmp_path):
    scores = []
    for seed in range(3):
        out, run = tmp_path / f"out{seed}", tmp_path / f"run{seed}"
        options = "--label", "column_5", "--split", "train=0.6,eval=0.2,test=0.2", "--seed", seed
        cli("convert", "csv", real_data / "csv/iris.csv", "-o", out, *options)
        summary = json.loads(cli("train", out, "-o", run, "--seed", seed, "--json")[1])
        scores.append(summary["scores"]["test"]["accuracy"])
    assert np.mean(scores) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("rows_before", [0, 40_000])
def test_short_and_late_text_reads_right_in_each_encoding(read, caplog, encoding, rows_before):
    for cell in "Zoë", "Café €3", "“a”", "±½°²", "ñ", "größe":
        split = read(("name\n" + "xy\n" * rows_before + f"{cell}\n").encode(encoding), header=True)
        assert split[-1] == {"name": cell}
    assert ("Windows-1252. If it is not, pass --encoding" in caplog.text) == (encoding == "cp1252")


def test_one_nul_in_a_cell_does_not_make_a_file_utf_16(read):
    assert read("name\nZoë\nCa\0fé\nNg\nMüller.\n", header=True)[1] == {"name": "Ca\0fé"}


def test_why_the_tokenizer_is_our_own(read):
    """If the libraries come to pass these, it can go."""
    unclosed, spaced = b'a,b\n1,"x\n2,y\n3,z\n', 'a,b\n x ," x "\n'
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    assert len(pyarrow.csv.read_csv(io.BytesIO(unclosed), parse_options=options)) == 1
    with pytest.raises(rk.InputError, match=r"line 2: the quote in column 2 is never closed"):
        read(unclosed)
    assert list(csv.reader(io.StringIO(spaced)))[1] == [" x ", " x "]
    assert pyarrow.csv.read_csv(io.BytesIO(spaced.encode())).to_pylist() == [
        {"a": " x ", "b": " x "}
    ]
    assert read(spaced)[0] == {"a": "x", "b": " x "}


@pytest.mark.parametrize(
    "cells", [["192.168.100.200", "172.217.160.142"], ["555 123 456", "777 123 456"]]
)
def test_codes_that_look_like_grouped_numbers_stay_text(read, caplog, cells):
    split = read("code,price\n" + "".join(f"{cell},1.250\n" for cell in cells))
    assert list(split) == [{"code": cell, "price": 1.25} for cell in cells]
    assert "'code' looks like codes" in caplog.text and "--column" in caplog.text
    assert everything(read("n;x\n1.234.567;a\n12.345;b\n", decimal=","))["n"].tolist() == [
        1234567,
        12345,
    ]


@pytest.mark.parametrize("encoding", ["cp1251", "koi8_r", "shift_jis", "gbk", "euc_kr"])
def test_another_code_page_is_never_misread_in_silence(read, caplog, encoding):
    content = "id,word\n1,Привет\n2,Москва\n".encode(encoding)
    try:
        read(content)
    except rk.InputError as error:
        assert "--encoding" in str(error)
    else:
        assert "--encoding" in caplog.text
    assert read(content, encoding=encoding)[1]["word"] == "Москва"


@pytest.mark.parametrize(
    "cells",
    [
        ['"Hello" she said', "b"],
        ['"never closed', "b"],
        ['"from', "here", 'to here"'],
        ['"a', 'b"'],
    ],
)
def test_bare_quotes_name_the_option_that_reads_them(read, cells):
    content = "text\tn\nplain\t0\n" + "".join(f"{cell}\t1\n" for cell in cells)
    with pytest.raises(rk.InputError, match="--quoting none"):
        read(content)
    assert everything(read(content, quoting="none"))["text"].tolist() == ["plain", *cells]


def test_a_first_row_of_text_is_never_lost_in_silence(read, caplog):
    assert len(read("young,left\nold,right\nyoung,left\nold,left\nyoung,right\n")) == 5
    assert "read as data" in caplog.text
    assert len(read("Ann,Oslo\nBob,Rome\n")) == 1 and "--no-header" in caplog.text
    caplog.clear()
    assert len(read("name,city\nBob,Rome\n")) == 1 and not caplog.text


def test_a_row_of_marks_is_no_second_header(read):
    assert len(read("state,count,share\nOH,**,**\n" + "WA,5,0.5\n" * 9)) == 10


def test_features_take_patterns(read):
    split = read("p1,label,p2,q\n1,0,2,3\n4,1,5,6\n", features="p*", label="label", drop="q")
    assert split[1]["features"].tolist() == [4, 5] and [*split.schema] == ["features", "label"]


def test_a_zip_of_one_file_opens(read):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", CLEAN)
    assert list(read(file.getvalue())) == EXPECTED
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("b.csv", CLEAN)
    with pytest.raises(rk.InputError, match="an archive of 2 files"):
        read(file.getvalue())
