"""One file over HTTPS: its length checked, taken up where it broke off, and tried again.

This is urllib because pooch and parfive do not resume, and pypdl appends to a partial file whatever the server sends.
"""

import http.client
import re
import ssl
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from datamodules.system.errors import UserError
from datamodules.system.parallel import progress

REMEDY = "Try again, or get the dataset another way and give data.root=FOLDER."
_PATIENCE = 60  # seconds of silence from a server
_PAUSES = (1, 2, 4, 8)  # seconds, between attempts that get no further
_PASSING = (408, 429)  # the statuses below 500 that are worth another attempt


class _Broken(Exception):
    """The connection or the server failed in a way that may pass."""


class _NoDowngrade(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, req: Any, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> Any:
        _require_secure(newurl, local=req.type == "http")
        return super().redirect_request(req, fp, code, msg, headers, newurl)


def length_of(url: str) -> int | None:
    """In bytes, if the server says. Not every server answers HEAD."""
    for method in ("HEAD", "GET"):
        with suppress(_Broken, UserError), _network(url), _open(url, method, {}) as response:
            if length := _length(response):
                return length
    return None


def transfer(url: str, file: Path) -> None:
    """Complete `file`, which may hold the start from an earlier attempt."""
    version = file.with_name(f"{file.name}.version")
    furthest, pauses = size_of(file), list(_PAUSES)
    while True:
        try:
            _attempt(url, file, version)
        except _Broken as error:
            if size_of(file) > furthest:
                furthest, pauses = size_of(file), list(_PAUSES)
            if not pauses:
                raise UserError(f"{url} could not be downloaded ({error}). What arrived is kept. {REMEDY}") from error
            time.sleep(pauses.pop(0))
        else:
            return version.unlink(missing_ok=True)


def size_of(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _attempt(url: str, file: Path, version: Path) -> None:
    start = size_of(file)
    headers = {"Range": f"bytes={start}-"} if start else {}
    if start and size_of(version):
        headers["If-Range"] = version.read_text()  # a file that has changed since is then sent whole
    with _network(url):
        response = _open(url, "GET", headers)
    with response:
        length = _length(response)
        if response.status == 416 and length == start:
            return
        if response.status == 200:
            start = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            file.unlink(missing_ok=True)
            raise _Broken("the server sent another part than was asked for")
        bar = progress("Downloading", total=length, initial=start, unit="B", unit_scale=True)
        with file.open("ab" if start else "wb") as output, bar:
            tag = response.headers.get("ETag", "")  # If-Range takes no weak tag
            version.write_text(tag if tag.startswith('"') else response.headers.get("Last-Modified", ""))
            for block in _blocks(url, response):
                bar.update(output.write(block))
    # http.client takes a connection that closes early for the end of the file.
    if length is not None and size_of(file) != length:
        raise _Broken(f"it was cut short, at {size_of(file):,} of {length:,} bytes")


def _open(url: str, method: str, headers: dict[str, str]) -> Any:
    _require_secure(url, local=True)
    request = urllib.request.Request(url, headers=headers, method=method)
    try:
        return urllib.request.build_opener(_NoDowngrade).open(request, timeout=_PATIENCE)
    except HTTPError as error:
        if error.code == 416:  # nothing lies past the start that was asked for; its headers say why
            return error
        raise


def _length(response: Any) -> int | None:
    """Of the whole file, even where the response is a part of it."""
    header = "Content-Length" if response.status == 200 else "Content-Range"
    match = re.search(r"(?:^|/)(\d+)$", response.headers.get(header, "").strip())
    return int(match[1]) if match else None


def _blocks(url: str, response: Any) -> Iterator[bytes]:
    with _network(url):
        while block := response.read1(1 << 20):
            yield block


@contextmanager
def _network(url: str) -> Iterator[None]:
    """Tells the failures that may pass from those that will not. A full disk must not be caught here."""
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        refused = isinstance(error, HTTPError) and error.code < 500 and error.code not in _PASSING
        if refused or isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
            raise UserError(f"{url} could not be downloaded ({error}). {REMEDY}") from error
        raise _Broken(error) from error


def _require_secure(url: str, local: bool) -> None:
    """With `local`, plain HTTP will do for a server on this machine, since it crosses no network."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not (local and (parts.scheme, parts.hostname) == ("http", "127.0.0.1")):
        raise UserError(f"The download leads to {url}, which is not HTTPS and so is not followed. {REMEDY}")
