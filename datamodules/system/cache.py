"""The user's cache folder, and a table in it that several processes can share."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from platformdirs import user_cache_path

T = TypeVar("T")
_KEYS_PER_QUERY = 900  # under every SQLite build's limit on variables


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("METALAB_CACHE") or user_cache_path("metalab")).expanduser() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def locked(path: Path) -> FileLock:
    """Held while `path` is built, so that a second process waits and then finds it done."""
    return FileLock(f"{path}.lock")


class Table:
    """Bytes by key. A damaged value reads as absent and a damaged file starts afresh, so both are recomputed."""

    def __init__(self, name: str) -> None:
        self.path = cache_folder("tables") / f"{name}.sqlite"

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        def select(db: sqlite3.Connection) -> dict[bytes, bytes]:
            found: dict[bytes, bytes] = {}
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                part = keys[start : start + _KEYS_PER_QUERY]
                rows = db.execute(f"SELECT * FROM cache WHERE key IN ({','.join('?' * len(part))})", part)
                found |= {key: value for key, value, crc in rows if type(value) is bytes and zlib.crc32(value) == crc}
            return found

        return self._transact(select)

    def put(self, values: Mapping[bytes, bytes]) -> None:
        rows = [(key, value, zlib.crc32(value)) for key, value in values.items()]
        if rows:
            self._transact(lambda db: db.executemany("REPLACE INTO cache VALUES (?, ?, ?)", rows))

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def attempt() -> T:
            with closing(sqlite3.connect(self.path)) as db, db:
                db.execute("CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB, crc INTEGER)")
                return work(db)

        with locked(self.path):
            try:
                return attempt()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                    raise OSError(f"{error}: {self.path}") from error
                self.path.unlink()
                return attempt()
