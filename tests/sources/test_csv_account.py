"""No line of a CSV file is lost, and no header becomes a record, in silence."""

import re
import shlex

import pytest

import recordkit as rk

ANSWERS = "".join(f"{70 + n},{'ab'[n % 2]},{'xyz'[n % 3]}\n" for n in range(12))
DECIMALS = "".join(f"Place {n},{n}.25,{n}.5\n" for n in range(12))
DATES = "".join(f"Person {n},2024-01-{10 + n},{n % 2 == 0}\n" for n in range(12))


@pytest.fixture
def convert(cli, tmp_path, monkeypatch):
    """Give the records, or None if refused, and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def run(content, options="", path="a.csv"):
        if content is not None:
            (tmp_path / path).write_bytes(content.encode() if isinstance(content, str) else content)
        words = f"convert csv {path} -o out --overwrite --split train=1 --no-shuffle {options}"
        code, printed, errors = cli(*shlex.split(words))
        return (None if code else list(rk.open("out")["train"])), printed + errors

    return run


@pytest.mark.parametrize(
    ("second", "body"),
    [
        (",Response,Response\n", ANSWERS),
        (",,Open-Ended Response\n", ANSWERS),
        ('Number,Why?,How?\n"{""ImportId"":1}","{""ImportId"":2}","{""ImportId"":3}"\n', ANSWERS),
        (",-,-\n", DECIMALS),
        ("---,---,---\n", DECIMALS),
        (",kg,m\n", DECIMALS),
        ("who,when,paid\n", DATES),
    ],
)
def test_a_second_header_is_refused_with_options_that_work(convert, second, body):
    clean, _ = convert(f"id,p,q\n{body}")
    records, said = convert(f"id,p,q\n{second}{body}")
    assert records is None and "lines 1 and 2 both look like headers" in said
    first, other = re.search(r"Pass (.*) to keep the first names, (.*) to use", said).groups()
    assert convert(None, f"{first} --strict")[0] == clean
    assert [[*r.values()] for r in convert(None, other)[0]] == [[*r.values()] for r in clean]
    assert len(convert(None, "--header")[0]) == 12 + second.count("\n")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,p,q\n,Pick one,Pick any\n" + ANSWERS, ""),
        ("id,p,q\n,UTC,\n" + DATES, ""),
        ("Place,People,\nname,2010,2020\n" + DECIMALS, ""),
        ("Title\nid,p,q\n,-,-\n" + DECIMALS, "--skip-rows 1"),
        ("state,2021,2023\n" + DECIMALS, "--names a,b,c"),
        ("Name,Town\nAnn,Oslo\nBob,Rome\n", "--names who,town"),
    ],
)
def test_a_row_that_may_be_a_header_is_warned_of(convert, content, options):
    records, said = convert(content, options)
    assert records and "looks like a header" in said
    assert "looks like a header" not in convert(None, f"{options} --header")[1]


@pytest.mark.parametrize("header", ["state,2021,1990", "name,0.9,0.5", "site,95,990"])
def test_a_header_with_numbers_is_not_taken_for_a_record(convert, header):
    records, said = convert(f"{header}\n{DECIMALS}")
    assert records is None and "--header or --no-header" in said
    assert [*convert(None, "--header --strict")[0][0]] == header.split(",")
    assert len(convert(None, "--no-header --strict")[0]) == 13


@pytest.mark.parametrize(
    "content",
    [
        "id,p,q\n69,rare,other\n" + ANSWERS,
        "id,p,q\n,a,other\n" + ANSWERS,
        "id,p,q\nNowhere,,\n" + DECIMALS,
        "id,p,q\nNowhere,2000,2001\n" + DECIMALS,
        "id,p,q\nNobody,,\n" + DATES,
    ],
)
def test_an_unusual_first_record_is_a_record(convert, content):
    assert len(convert(content, "--strict")[0]) == 13


@pytest.mark.parametrize("row", ["Film {n},199{n}\n", "file{n},{n}.5\n"])
def test_a_first_row_like_the_rest_needs_no_option(convert, row):
    assert len(convert("".join(row.format(n=n) for n in range(9)))[0]) == 9


@pytest.mark.parametrize("start", [b"", "1,Zoë\n".encode() * 12_000])
def test_a_stray_byte_names_an_encoding_that_reads_it(convert, start):
    records, said = convert(b"id,name\n" + start + b"2,W\x81adek\n")
    assert records is None and f"line {2 + start.count(10)}: " in said and "0x81" in said
    option = re.search(r"(--encoding \S+) reads any byte", said)[1]
    assert convert(None, f"{option} --limit 1")[0]


def test_one_nul_in_the_first_record_is_a_character(convert):
    assert convert("id,name\n1,a\0b\n2,c\n")[0][0]["name"] == "a\0b"


def test_each_line_is_a_record_the_header_or_in_the_account(convert):
    content = "Sales\n\nid,x,y,\n1,2,3,\n\n,,,\nid,x,y,\n4,5,6,\nTotal,7,9,\n\nSource: us\n"
    records, said = convert(content, "--footer-rows 2 --drop y --strict")
    assert records == [{"id": 1, "x": 2}, {"id": 4, "x": 5}]
    for line in (
        "Read 1 file, 2 rows and 2 columns.",
        r"2 lines above the table: \S*a.csv:1, \S*a.csv:2.",
        r"3 lines by --footer-rows: \S*a.csv:9, ",
        "2 rows with no values.",
        "1 row repeating the header.",
        "1 column by --fields or --drop: y.",
        "1 column with no name and no values: column_4.",
    ):
        assert re.search(line, said), said
    assert "2 lines by --skip-rows" in convert(None, "--skip-rows 2 --footer-rows 2")[1]


def test_blank_rows_in_one_column_are_a_warning_until_settled(convert):
    records, said = convert("x\n1\n\n2\n", "--strict")
    assert records is None and "1 row with no values" in said
    assert convert(None, "--strict --missing NA")[0] == [{"x": 1}, {"x": 2}]


def test_a_column_in_the_names_of_folders_is_a_warning_until_dropped(convert, tmp_path):
    for year in (2023, 2024):
        (folder := tmp_path / f"in/year={year}").mkdir(parents=True)
        (folder / "part.csv").write_text(f"x,y\n{year % 10},0\n")
    records, said = convert(None, "--strict", "in")
    assert records is None and "--drop year" in said
    for option in ("--drop year", "--fields x,y"):
        records, said = convert(None, f"--strict {option}", "in")
        assert len(records) == 2 and "1 column by --fields or --drop: year." in said


def test_records_name_the_fields_that_options_leave_out():
    source = rk.sources.Records([{"a": 1, "b": 2, "c": 3}], drop="b", rename={"a": "x"})
    assert source._traits.account.notes() == [
        "Read 2 columns.",
        "Left out 1 column by --fields or --drop: b.",
    ]
