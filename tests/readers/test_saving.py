"""However a file was saved, it holds the same."""

import bz2
import csv
import gzip
import io
import json
import os
import tempfile
import threading
import unicodedata

import duckdb
import pytest
import xlsxwriter
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from consumer.errors import InputError
from producer_sim.readers import ReadOptions, read
from tests.readers.views import column, counts

FILES = {
    "matrix": "Crème,B b,C\n1,0,0\n1,1,0\n0,0,0\n",
    "log": "ad,click\nCrème,1\nB b,1\nC,0\nCrème,1\nB b,0\nC,0\nCrème,0\nB b,0\nC,0\n",
    "totals": "ad,impressions,clicks\nCrème,3,2\nB b,3,1\nC,3,0\n",
}
HELD = {("default", "Crème"): (3, 2), ("default", "B b"): (3, 1), ("default", "C"): (3, 0)}


def each_line(text, change):
    return "".join(f"{change(n, line)}\n" for n, line in enumerate(text.splitlines()))


def records(text):
    rows = csv.DictReader(io.StringIO(text))
    return [{key: int(v) if v.isdigit() else v for key, v in row.items()} for row in rows]


def parquet(text):
    with tempfile.NamedTemporaryFile("w") as source, tempfile.NamedTemporaryFile() as target:
        print(text, file=source, flush=True)
        copy = f"COPY (FROM read_csv('{source.name}')) TO '{target.name}'"
        duckdb.connect().execute(f"{copy} (FORMAT parquet, USE_TMP_FILE false)").fetchall()
        return target.read()


def workbook(text):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(csv.reader(io.StringIO(text))):
            sheet.write_row(number + 1, 1, row)
    return file.getvalue()


WAYS = {
    "plain": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces round cells": lambda text: text.replace(",", " , "),
    "all quoted": lambda text: each_line(text, lambda _, s: '"' + s.replace(",", '","') + '"'),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "no last line end": str.rstrip,
    "empty rows": lambda text: text.replace("\n", "\n\n  \n,\n", 2) + ",\n\n",
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "big-endian utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "split accents": lambda text: unicodedata.normalize("NFD", text),
    "title": lambda text: f'"Ad report\nfor May"\nCampaign,Spring\n\n{text}',
    "sep line": lambda text: f"sep=;\n{text.replace(',', ';')}",
    "index": lambda text: each_line(text, lambda n, line: f"{n - 1 if n else ''},{line}"),
    "row names of R": lambda text: each_line(text, lambda n, line: f"{n},{line}" if n else line),
    "last column empty": lambda text: text.replace("\n", ",\n"),
    "notes": lambda text: each_line(text, lambda n, line: f"{line},{'fine' if n else 'note'}"),
    "header repeated": lambda text: text + text.splitlines()[0],
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "zstandard": lambda text: zstandard.compress(text.encode()),
    "json lines": lambda text: "\n".join(map(json.dumps, records(text))),
    "json array": lambda text: json.dumps(records(text), indent=2),
    "parquet": parquet,
    "workbook": workbook,
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("way", WAYS)
def test_a_way_of_saving_changes_nothing(load, kind, way):
    contents = load(WAYS[way](FILES[kind]))
    assert type(contents).__name__.lower() == kind
    assert counts(contents) == HELD


@pytest.mark.parametrize("name", ["[a]*?.csv", 'it\'s "new" {1}.gz', "ad=x", "résumé 2.CSV"])
@pytest.mark.parametrize("way", ["plain", "parquet", "json lines"])
def test_a_name_is_only_a_name(load, tmp_path, name, way):
    (tmp_path / "ab.csv").write_text("ad,click\nother,1\n")
    assert counts(load(WAYS[way](FILES["log"]), name=name)) == HELD


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[FILES["log"]], daemon=True).start()
    assert counts(read(pipe, ReadOptions())) == HELD


@pytest.mark.parametrize("ad", ["Café", "Größe", "Niño", "€5 off", "Promoção"])
def test_windows_1252(load, ad):
    assert column(load(f"ad,click\n{ad},1\n".encode("cp1252")), "ad") == [ad]


@pytest.mark.parametrize(
    ("ad", "encoding"),
    [
        ("夏のセール", "shift_jis"),
        ("여름 할인", "cp949"),
        ("新品上市", "gb18030"),
        ("Wiosenna wyprzedaż", "cp1250"),
        ("Nové zboží", "cp1250"),
        ("Новинки сезона", "cp1251"),
        ("Εκπτώσεις", "cp1253"),
        ("Kış Fırsatı", "cp1254"),  # noqa: RUF001
    ],
)
def test_other_code_pages(load, ad, encoding):
    assert column(load(f"ad,click\n{ad},1\n".encode(encoding)), "ad") == [ad]


def test_an_accent_far_down_decides_the_encoding(load):
    text = "ad,click\n" + f"{'a' * 200},0\n" * 8000 + "Crème,1\n"
    assert counts(load(text.encode("cp1252")))["default", "Crème"] == (1, 1)


def test_flags_overrule_detection(load):
    log = load("ad:click\nŻółw:1\n".encode("cp1250"), encoding="cp1250", separator=":")
    assert column(log, "ad") == ["Żółw"]
    assert column(load(b"ad,click\n\xdf,1\n", encoding="cp1251"), "ad") == ["Я"]


NAMES = st.text("ab ,;|\t\n\"'#\\é", min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(NAMES, st.booleans()), min_size=1), st.sampled_from(",;\t|"))
def test_names_come_back_whatever_they_hold(load, rows, separator):
    writer = csv.writer(file := io.StringIO(), delimiter=separator)
    writer.writerows([("ad", "click"), *rows])
    log = load(file.getvalue())
    assert list(zip(column(log, "ad"), column(log, "clicked"), strict=True)) == rows


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        ("", {}, "export.csv is empty"),
        ("ad,click\n", {}, "no rows below its header"),
        ("ad,click\nA,1\nB, big,0\n", {}, "line 3: 3 cells under a header of 2"),
        ('ad,click,note\nA,1,\nB,0,"oops\nC,1,\n', {}, "line 3: a quote opens a cell"),
        ('ad,impressions,clicks,note\nA,2,1,"oops\nB,2,1,\n', {}, "line 2: a quote opens a cell"),
        (b"ad,click\nA,1\n\xe8,0\n", {"encoding": "utf-8"}, "line 3: this is not utf-8"),
        ("ad,click\nA,1\n", {"encoding": "klingon"}, "--encoding 'klingon'"),
        ("ad,click\nA,1\n", {"separator": "::"}, "--separator must be one character"),
        (gzip.compress(FILES["log"].encode(), mtime=0)[:-12], {}, "cannot read"),
        (b"PAR1 and no more", {}, "cannot read export.csv"),
        (b"PK\x03\x04 and no more", {}, "unpack it first"),
        ('{"ad": "A", "click": 1}\n{"ad": "B", "cl\n', {}, "cannot read export.csv"),
        ('{"ad": "A", "click": 1}\n\n{"ad": "B", "click": 7}\n', {}, "record 2, column 'click'"),
    ],
)
def test_a_broken_file_is_refused(refusal, content, options, said):
    assert said in refusal(content, **options)


def test_an_unclosed_quote_far_down_loses_no_rows(refusal):
    text = "ad,click,note\n" + "A,1,\n" * 2000 + 'B,0,"oops\nC,1,\n'
    assert "line 2,002: a quote opens a cell" in refusal(text)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(list(FILES.values())), st.integers(0, 60), st.binary(max_size=6))
def test_damage_brings_a_result_or_a_message(load, text, at, junk):
    try:
        contents = load(text.encode()[:at] + junk + text.encode()[at + 1 :])
    except InputError:
        return
    assert all(clicks <= shown for shown, clicks in counts(contents).values())


def test_nothing_is_left_in_the_temporary_folder(load, refusal, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    log = load(FILES["log"])
    refusal("ad,click\nA,7\n")
    assert not list(folder.iterdir())
    assert len(column(log, "ad")) == len(column(log, "ad")) == 9
