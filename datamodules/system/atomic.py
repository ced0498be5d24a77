"""Writes that leave either the whole new file or nothing."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A binary file that takes the name `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with (nameless := _nameless_file(path.parent)) or partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:
                # Only with a folder's descriptor, which an absolute path ignores, does Python follow the link.
                os.link(f"/proc/self/fd/{file.fileno()}", partial, src_dir_fd=file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _nameless_file(folder: Path) -> BinaryIO | None:
    """One that not even a killed process leaves behind. Linux has them, on most local disks."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        # A file name that is not valid Unicode must not cost the user a whole report.
        file.write(text.encode(errors="backslashreplace"))


def remove_partial(path: Path) -> None:
    """Delete what killed writers of `path` left behind. The caller must be its only writer."""
    for partial in path.parent.glob(f".{path.name}.*.partial"):
        partial.unlink(missing_ok=True)
