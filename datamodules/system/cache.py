"""The user's cache folder, of limited size, and a table in it that several processes can share."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from datamodules.system.errors import UserError

_KEYS_PER_QUERY = 900  # under every SQLite build's limit on variables
_USUAL_LIMIT = 50  # GB
_DISPOSABLE = ("stores/*.u8", "tables/*.sqlite", "embeddings/*.pt")  # unlike downloads, these need no network


def cache_root() -> Path:
    return Path(os.environ.get("METALAB_CACHE") or user_cache_path("metalab")).expanduser()


@contextmanager
def in_cache(path: Path) -> Iterator[None]:
    """Around work on `path`, so that a full or read-only disk is reported as the cache's."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except (OSError, sqlite3.DatabaseError) as error:
        raise UserError(
            f"The cache in {cache_root()} cannot be written ({getattr(error, 'strerror', None) or error}). "
            "Set METALAB_CACHE to a folder that you can write to, on a disk with room."
        ) from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Held while `path` is built or read, so that a second process waits and then finds it done."""
    with in_cache(path), _lock(path):
        _last_use(path).touch()
        yield


def trim() -> None:
    """Drop what was used least recently, until the rest is within the limit."""
    try:
        room = 10**9 * float(limit := os.environ.get("METALAB_CACHE_GB") or _USUAL_LIMIT)
    except ValueError:
        raise UserError(f"METALAB_CACHE_GB must be a number of gigabytes, not {limit!r}.") from None
    found = []
    for file in (each for pattern in _DISPOSABLE for each in cache_root().glob(pattern)):
        with suppress(FileNotFoundError):  # another process has just dropped it
            used = _last_use(file) if _last_use(file).exists() else file
            found.append((used.stat().st_mtime_ns, file.stat().st_size, file))
    for _, size, file in sorted(found, reverse=True):
        if size <= room:
            room -= size
            continue
        with suppress(OSError), _lock(file).acquire(timeout=0):  # one that is in use stays
            file.unlink()
            _last_use(file).unlink()


def _lock(path: Path) -> FileLock:
    return FileLock(f"{path}.lock")


def _last_use(path: Path) -> Path:
    """An empty file beside it, because a store whose own date changed would be read again to check it."""
    return Path(f"{path}.used")


class Table:
    """Bytes by key. A damaged value reads as absent and a damaged file starts afresh, so both are recomputed."""

    def __init__(self, name: str) -> None:
        self.path = cache_root() / "tables" / f"{name}.sqlite"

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
            trim()

    def _transact[T](self, work: Callable[[sqlite3.Connection], T]) -> T:
        def attempt() -> T:
            with closing(sqlite3.connect(self.path)) as db, db:
                db.execute("CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB, crc INTEGER)")
                return work(db)

        with locked(self.path):
            try:
                return attempt()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorname not in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                    raise
                self.path.unlink()
                return attempt()
