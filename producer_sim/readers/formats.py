"""Opens a file as a table, going by its first bytes and never by its name."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import chardet
import zstandard

from consumer.errors import InputError
from producer_sim.readers.database import Scratch, literal
from producer_sim.readers.delimited import open_csv
from producer_sim.readers.options import ReadOptions
from producer_sim.readers.table import Row, Table

# A comment or a code fence is no JSON, but a message about quotes in cells would not say so.
_JSON = re.compile(r'\s*(?:(?:#|//|```).*\n)*(\[\s*)?\{\s*"')
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
_PACKERS = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x28\xb5\x2f\xfd": zstandard}
_BLOCK = 1 << 16
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030"]
# Offered every code page, the detector takes "Niño" for Latvian and "Brand™" for a Mac's.
_ENCODINGS = _UNICODE + [f"cp{n}" for n in (1250, 1251, 1252, 1253, 1254, 1256, 874, 932, 949)]


def open_table(path: Path, options: ReadOptions, scratch: Scratch) -> Table:
    name, plain = path.name, scratch.new_path()
    try:
        if not path.is_file():  # A pipe can be read only once.
            with path.open("rb") as pipe, (path := scratch.new_path()).open("wb") as copy:
                shutil.copyfileobj(pipe, copy)
        with path.open("rb") as source:
            start = source.read(8)
        if start.startswith(b"PAR1"):
            plain.symlink_to(path.resolve())
            call = f"read_parquet({literal(plain)}, hive_partitioning = false)"
            return _queried(call, name, "Parquet", options, scratch)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # A workbook, new or old.
            form = f"sheet {_copy_sheet(path, plain, name)!r}"
            return open_csv(plain, name, form, replace(options, separator=","), scratch)
        packer = next((module for mark, module in _PACKERS.items() if start.startswith(mark)), io)
        encoding = _copy_text(lambda: packer.open(path, "rb"), plain, options.encoding, name)
    except _DAMAGE as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    with plain.open(encoding="utf-8") as file:
        json = _JSON.match(file.read(4096))
    if not json:
        return open_csv(plain, name, encoding, options, scratch)
    layout = "array" if json[1] else "newline_delimited"
    call = f"read_json({literal(plain)}, format = '{layout}', hive_partitioning = false"
    keys = _columns(f"{call}, maximum_depth = 1, field_appearance_threshold = 0)", name, scratch)
    columns = ", ".join(f"{literal(key)}: 'VARCHAR'" for key in keys)
    call += f", columns = {{{columns}}})"
    return _queried(call, name, "JSON" if json[1] else "JSON Lines", options, scratch)


def _columns(source: str, name: str, scratch: Scratch) -> list[str]:
    with scratch.reading(name):
        return [column for column, *_ in scratch.query(f"DESCRIBE FROM {source}")]


def _queried(source: str, name: str, form: str, options: ReadOptions, scratch: Scratch) -> Table:
    header = _columns(source, name, scratch)
    texts = ", ".join(f"#{i + 1}::VARCHAR AS c{i}" for i in range(len(header)))
    sql = f"(SELECT {texts} FROM {source})"

    def rows() -> Iterator[Row]:
        with scratch.reading(name):
            for number, cells in enumerate(scratch.stream(f"FROM {sql}"), 1):
                yield number, [cell or "" for cell in cells]

    return Table(name, form, header, rows, sql, options, scratch, unit="record")


def _copy_text(reopen: Callable[[], Any], target: Path, encoding: str | None, name: str) -> str:
    """Write the file as UTF-8 with one kind of line end, and return the encoding that it had."""
    if not encoding:
        with reopen() as file:
            blocks = iter(lambda: file.read(_BLOCK), b"")
            blocks = itertools.dropwhile(lambda block: block.isascii() and 0 not in block, blocks)
            sample = b"".join(itertools.islice(blocks, 2))
        encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    line = 1
    try:
        # An escaped byte fails on its way out, where the lines before it can be counted.
        text = io.TextIOWrapper(reopen(), encoding, "surrogateescape")
        with text, target.open("wb") as copy:
            while block := text.read(_BLOCK):
                copy.write(block.replace("\N{BYTE ORDER MARK}", "").encode())
                line += block.count("\n")
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not the name of an encoding") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeEncodeError):
            line += error.object.count("\n", 0, error.start)
        problem = f"this is not {encoding} text; name the file's encoding with --encoding"
        raise InputError(f"{name}, line {line:,}: {problem}") from None
    return encoding


def _copy_sheet(path: Path, target: Path, name: str) -> str:
    """Write a workbook's first sheet as CSV, and return the sheet's name."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
            sheet = workbook.get_sheet_by_index(0, load_merged_cells=False)
    except CalamineError:
        raise InputError(f"{name} is an archive or a damaged workbook; unpack it first") from None
    with target.open("w", encoding="utf-8", newline="") as copy:
        for row in sheet.to_python(skip_empty_area=False):
            # A workbook keeps 15 digits. Longer ids must look as rounded as they are.
            shown = (f"{cell:.15g}" if isinstance(cell, float) else cell for cell in row)
            csv.writer(copy, lineterminator="\n").writerow(shown)
    return sheet.name
