"""A scratch folder, and a DuckDB that spills into it instead of growing."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from consumer.errors import AdleverError, InputError
from producer_sim.guard import scratch_folder

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# Each thread needs buffers of its own from that memory.
_SETTINGS: dict[str, Any] = {"memory_limit": "200MB", "threads": 2, **_OFFLINE}


class Scratch:
    def __init__(self, folder: Path) -> None:
        self._folder, self._files = folder, 0

    def new_path(self) -> Path:
        """Return a name that DuckDB cannot take for a pattern, a URL or a compressed file."""
        self._files += 1
        return self._folder / f"file-{self._files}"

    @cached_property
    def db(self) -> "DuckDBPyConnection":
        import duckdb

        db = duckdb.connect(config=_SETTINGS | {"temp_directory": str(self._folder / "spill")})
        db.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
        db.execute("SET enable_progress_bar = false")
        return db

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self.db.execute(sql).fetchall()

    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        with self.db.cursor() as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(2048):
                yield from rows

    @contextmanager
    def reading(self, name: str, rows: Iterable[object] = ()) -> Iterator[None]:
        """Pass on DuckDB's complaints under the name that the user knows the file by."""
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            deque(rows, maxlen=0)  # These name a faulty line as an editor numbers it.
            first_sentence = re.split(r"\n|\. ", str(error))[0].partition("Error: ")[2]
            cause = re.sub(rf"{re.escape(str(self._folder))}/file-\d+", "...", first_sentence)
            raise InputError(f"cannot read {name}: {cause or error}") from None


@contextmanager
def scratch_space() -> Iterator[Scratch]:
    with scratch_folder() as folder:
        scratch = Scratch(folder)
        try:
            yield scratch
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # What DuckDB makes of Ctrl-C.
                raise KeyboardInterrupt from None
            raise
        except OSError as error:
            problem = f"cannot work in {folder.parent}: {error.strerror}"
            raise AdleverError(f"{problem}; set TMPDIR to another folder") from None
        finally:
            if "db" in vars(scratch):
                scratch.db.close()


def literal(text: object) -> str:
    """Return `text` as an SQL string."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
