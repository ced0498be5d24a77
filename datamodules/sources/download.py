"""Fetching a benchmark into the cache folder, where it appears whole or not at all."""

import http.client
import shutil
import socket
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

from datamodules.cache import cache_folder, locked
from datamodules.errors import UserError, note
from datamodules.pictures import digest_of
from datamodules.sources.unpickle import refuse_web_page

_PATIENCE = 60  # seconds of silence from a server


class Link(NamedTuple):
    url: str
    md5: str | None = None


def fetch(links: Sequence[Link], check: Callable[[Path], object]) -> Path:
    """The folder of the files, unpacked. It is kept only if `check` accepts it, since not every file has a checksum."""
    folder = cache_folder("downloads") / digest_of(*(link.url for link in links)).hex()[:16]
    with locked(folder):
        if not folder.exists():
            staging = folder.with_suffix(".partial")
            shutil.rmtree(staging, ignore_errors=True)
            try:
                for link in links:
                    _unpack(_download(link, staging), link.url)
                check(staging)
                staging.rename(folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    return folder


def _download(link: Link, folder: Path) -> Path:
    from torchvision.datasets.utils import check_md5, download_url  # slow to import, and rarely needed

    file = folder / PurePosixPath(urlsplit(link.url).path).name
    remedy = "Try again, or get the dataset another way and give data.root=FOLDER."
    note(f"Downloading {link.url}")
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_PATIENCE)  # torchvision sets none, and would wait for ever
    try:
        download_url(link.url, folder, file.name)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"{link.url} could not be downloaded ({error}). {remedy}") from error
    finally:
        socket.setdefaulttimeout(before)
    refuse_web_page(file, link.url)
    if link.md5 and not check_md5(file, link.md5):
        raise UserError(f"{link.url} arrived with the wrong checksum: it is cut short or has changed. {remedy}")
    return file


def _unpack(file: Path, url: str) -> None:
    """Neither way of extracting lets a member land outside the folder."""
    try:
        if file.suffix in (".zip", ""):  # one host serves its zip file under a bare name
            with zipfile.ZipFile(file) as zipped:
                zipped.extractall(file.parent)
        elif file.name.endswith((".tar", ".tar.gz", ".tgz")):
            with tarfile.open(file) as tarred:
                tarred.extractall(file.parent, filter="data")
        else:
            return
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise UserError(
            f"{url} is not a sound archive ({error}). Get the dataset another way and give data.root=FOLDER."
        ) from error
    file.unlink()
