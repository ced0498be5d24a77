"""Fetching a benchmark's files into the cache folder. No finished file is fetched twice, and no broken one is kept."""

import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

from datamodules.pictures import digest_of
from datamodules.sources.transfer import REMEDY, length_of, size_of, transfer
from datamodules.sources.unpickle import load_pickle, refuse_web_page
from datamodules.system.cache import cache_root, locked
from datamodules.system.errors import UserError, note

LARGE = 50 * 10**9  # bytes


class Link(NamedTuple):
    url: str
    md5: str | None = None
    size: int | None = None  # roughly, in bytes; the server is asked if it is not given

    @property
    def name(self) -> str:
        return PurePosixPath(urlsplit(self.url).path).name

    @property
    def is_zip(self) -> bool:
        return PurePosixPath(self.name).suffix in (".zip", "")  # one host serves its zip file under a bare name

    @property
    def is_archive(self) -> bool:
        return self.is_zip or self.name.endswith((".tar", ".tar.gz", ".tgz"))


class _Download:
    """A link's file, which is hidden until it is whole, and is marked as done once it is checked and unpacked."""

    def __init__(self, link: Link, folder: Path) -> None:
        self.link, self.file = link, folder / link.name
        self.part, self.done = folder / f".{link.name}.part", folder / f".{link.name}.done"

    @property
    def finished(self) -> bool:
        return self.done.exists() and self.done.read_text() == self._state()

    def finish(self) -> None:
        if not self.file.exists():
            transfer(self.link.url, self.part)
            self.part.rename(self.file)
        try:
            self._check()
            self._unpack()
        except UserError:
            self.file.unlink()
            raise
        self.mark()
        if self.link.is_archive:
            self.file.unlink()

    def review(self) -> None:
        """A file in the cache that is not marked as done at its present size is checked, and taken up if cut short."""
        if not self.link.is_archive and self.file.exists() and not self.finished:
            try:
                self._check()
            except UserError:
                self.file.replace(self.part)
            else:
                self.mark()

    def mark(self) -> None:
        self.done.write_text(self._state())

    def _state(self) -> str:
        return "" if self.link.is_archive else str(size_of(self.file))

    def _check(self) -> None:
        url = self.link.url
        refuse_web_page(self.file, url)
        if self.link.md5:
            with self.file.open("rb") as file:
                if hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != self.link.md5:
                    raise UserError(f"{url} arrived with the wrong checksum: it is damaged or has changed. {REMEDY}")
        elif self.file.suffix == ".pkl":
            try:
                load_pickle(self.file)
            except UserError as error:
                raise UserError(f"{url} arrived as a file that cannot be read. {REMEDY}") from error

    def _unpack(self) -> None:
        """Neither way of extracting lets a member land outside the folder."""
        try:
            if self.link.is_zip:
                with zipfile.ZipFile(self.file) as zipped:
                    zipped.extractall(self.file.parent)
            elif self.link.is_archive:
                with tarfile.open(self.file) as tarred:
                    tarred.extractall(self.file.parent, filter="data")
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
            raise UserError(f"{self.link.url} is not a sound archive ({error}). {REMEDY}") from error


def fetch(links: Sequence[Link], allow_large: bool = False) -> Path:
    """The folder of the files, unpacked."""
    folder = cache_root() / "downloads" / digest_of(*(link.url for link in links)).hex()[:16]
    downloads, marked = [_Download(link, folder) for link in links], folder / ".marked"
    with locked(folder):
        if not marked.exists():
            # Release 0.1.0 left no marks. Its folder appeared only once every archive was unpacked and deleted.
            shutil.rmtree(folder.with_suffix(".partial"), ignore_errors=True)
            folder.mkdir(exist_ok=True)
            for download in downloads:
                if download.link.is_archive and any(folder.iterdir()):
                    download.mark()
            marked.touch()
        for download in downloads:
            download.review()
        if pending := [download for download in downloads if not download.finished]:
            _announce(pending, folder, allow_large)
            for download in pending:
                download.finish()
    return folder


def _announce(pending: list[_Download], folder: Path, allow_large: bool) -> None:
    """Say the size, and refuse one that the user has not agreed to or that the disk has no room for."""
    sizes = {each: size_of(each.file) or each.link.size or length_of(each.link.url) for each in pending}
    to_come = sum(max(0, size - size_of(each.file) - size_of(each.part)) for each, size in sizes.items() if size)
    known = _in_bytes(to_come)
    amount = known if all(sizes.values()) else f"more than {known}" if to_come else "files of unknown size"
    if to_come >= LARGE and not allow_large:
        raise UserError(
            f"This dataset is a download of {amount}. To fetch it, add data.large_download=true after data=NAME. "
            "To use a copy that you have, give data.root=FOLDER."
        )
    # Images hardly compress, so an archive takes its own size again while it is unpacked.
    needed = to_come + max((size for each, size in sizes.items() if size and each.link.is_archive), default=0)
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"Downloading and unpacking this dataset needs {_in_bytes(needed)}, and the disk of {folder.parent} has "
            f"{_in_bytes(free)} free. Free some space, move METALAB_CACHE, or give data.root=FOLDER."
        )
    hosts = " and ".join(sorted({urlsplit(each.link.url).netloc for each in pending}))
    note(f"Downloading {amount} from {hosts} to {folder}")


def _in_bytes(size: int) -> str:
    return f"{size / 10**9:,.1f} GB" if size >= 10**9 else f"{size / 10**6:.1f} MB"
