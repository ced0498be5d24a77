"""Against an HTTPS server on the loopback interface."""

import hashlib
import io
import os
import pickle
import shutil
import ssl
import tarfile
import threading
import zipfile
from collections import defaultdict
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import trustme
from making import TINY, refusal, results, run

from datamodules.pictures import digest_of
from datamodules.sources import download, transfer
from datamodules.sources.benchmarks import BENCHMARKS
from datamodules.sources.download import Link, fetch
from datamodules.sources.standard import Standard
from datamodules.system.errors import UserError

BODY = pickle.dumps(np.arange(5000))


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(None)

    def do_GET(self):
        self.server.asked.append((self.path[1:], self.headers["Range"]))
        mishaps = self.server.mishaps[self.path[1:]]
        self.wfile.write(self.answer(mishaps.pop(0) if mishaps else None))

    def answer(self, mishap):
        """A mishap is a status, a number of bytes after which to hang up, or an address to redirect to."""
        kind, value = mishap or (None, None)
        body = self.server.files.get(self.path[1:], b"")
        status, headers = 200 if body else 404, {"ETag": f'"{hashlib.md5(body).hexdigest()}"'}
        if kind in ("status", "redirect"):
            status, headers, body = (value, {}, b"") if kind == "status" else (302, {"Location": value}, b"")
        elif self.server.ranges and self.headers["Range"] and self.headers["If-Range"] in (None, headers["ETag"]):
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            status, part = (206, f"{start}-{len(body) - 1}") if start < len(body) else (416, "*")
            headers["Content-Range"], body = f"bytes {part}/{len(body)}", body[start:]
        self.send_response(status)
        for name, text in (headers | ({"Content-Length": len(body)} if self.server.lengths else {})).items():
            self.send_header(name, text)
        self.end_headers()
        return body[:value] if kind == "cut" else body

    def log_message(self, *_):
        pass


class Server(HTTPServer):
    ranges = lengths = True

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.mishaps, self.asked = {}, defaultdict(list), []
        self.address = f"{'https' if context else 'http'}://127.0.0.1:{self.server_port}"
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, name, body, *mishaps):
        self.files[name], self.mishaps[name] = body, list(mishaps)
        return Link(f"{self.address}/{name}")


@pytest.fixture
def server(empty_cache, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "_PAUSES", (0, 0))
    with Server(context) as serving:
        yield serving


def tarred(name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


def left_in(cache):
    return sorted(path.name for path in (cache / "downloads").rglob("*") if path.is_file() and path.stat().st_size)


def publish_mini_imagenet(server, monkeypatch):
    benchmark, links = BENCHMARKS["mini_imagenet"], []
    for link, names in zip(benchmark.links, Standard.named("mini_imagenet").classes.values(), strict=True):
        images = np.random.default_rng(0).integers(256, size=(3 * len(names), 16, 16, 3), dtype=np.uint8)
        content = {
            "image_data": images,
            "class_dict": {name: list(range(3 * at, 3 * at + 3)) for at, name in enumerate(names)},
        }
        links.append(server.publish(link.name, pickle.dumps(content)))
    monkeypatch.setitem(BENCHMARKS, "mini_imagenet", replace(benchmark, links=tuple(links)))


def test_training_downloads_mini_imagenet_once_and_only_with_consent_if_it_is_large(server, monkeypatch, tmp_path):
    publish_mini_imagenet(server, monkeypatch)
    monkeypatch.setattr(download, "LARGE", 200_000)
    train = ["train", *TINY, "data=mini_imagenet", "data.image_size=16", "episode.query=2"]
    assert "data.large_download=true" in refusal(*train, f"output_dir={tmp_path / 'run'}")
    assert server.asked == []
    assert "Downloading 0.2 MB" in run(*train, "data.large_download=true", f"output_dir={tmp_path / 'run'}")
    evaluate = ["evaluate", f"checkpoint={tmp_path / 'run'}", "episodes=40", f"output_dir={tmp_path / 'again'}"]
    run(*evaluate)
    assert len(server.asked) == 3
    assert results(tmp_path / "again")["accuracy"] == results(tmp_path / "run")["accuracy"]

    monkeypatch.setenv("METALAB_CACHE", str(tmp_path / "another user"))
    assert "data.large_download=true" in refusal(*evaluate, "overwrite=true")


@pytest.mark.parametrize("name", ["meta_inat", "tiered_meta_inat"])
def test_inaturalist_is_large_whatever_its_server_says(server, name):
    links = [link._replace(url=server.publish(link.name, BODY).url) for link in BENCHMARKS[name].links]
    with pytest.raises(UserError, match=r"186\.0 GB.*data\.large_download=true"):
        fetch(links)
    assert server.asked == []


def test_an_archive_needs_room_to_be_unpacked(server, monkeypatch):
    link, usage = server.publish("a.tar.gz", tarred("a"))._replace(size=2 * 10**9), shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=3 * 10**9))
    with pytest.raises(UserError, match=r"needs 4\.0 GB.* has 3\.0 GB free"):
        fetch([link])
    assert server.asked == []


def test_an_archive_is_checked_and_unpacked_once(server, empty_cache):
    body = tarred("data/a.txt")
    link = server.publish("a.tar.gz", body)._replace(md5=hashlib.md5(body).hexdigest())
    assert (fetch([link]) / "data/a.txt").is_file()
    fetch([link])
    assert (server.asked, left_in(empty_cache)) == ([("a.tar.gz", None)], [])


@pytest.mark.parametrize(
    ("cause", "name", "body", "md5"),
    [
        ("web page", "a.zip", b"<html>Sign in</html>", None),
        ("wrong checksum", "a.tar.gz", tarred("a"), "0" * 32),
        ("not a sound archive", "a.zip", b"PK", None),
        ("not a sound archive", "a.tar.gz", tarred("../../outside"), None),
        ("cannot be read", "a.pkl", BODY[:500], None),
        ("404", "a.zip", b"", None),
    ],
    ids=["page", "checksum", "zip", "tar", "pickle", "absent"],
)
def test_a_bad_download_is_named_and_leaves_nothing(server, empty_cache, cause, name, body, md5):
    with pytest.raises(UserError, match=cause):
        fetch([server.publish(name, body)._replace(md5=md5)])
    assert left_in(empty_cache) == []
    assert not (empty_cache / "outside").exists()


def test_a_zip_cannot_write_outside_its_folder(server, empty_cache):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("../../outside", "x")
    folder = fetch([server.publish("a.zip", buffer.getvalue())])
    assert list(empty_cache.rglob("outside")) == [folder / "outside"]


def test_a_download_goes_on_where_it_broke_for_as_long_as_it_gets_further(server):
    link = server.publish("a.pkl", BODY, ("status", 503), ("status", 429), *[("cut", 1000)] * 4)
    assert (fetch([link]) / "a.pkl").read_bytes() == BODY
    assert [part for _, part in server.asked] == [None] * 3 + [f"bytes={start}000-" for start in (1, 2, 3, 4)]


def test_a_server_that_cannot_resume_sends_the_whole_file(server):
    server.ranges = False
    assert (fetch([server.publish("a.pkl", BODY, ("cut", 1000))]) / "a.pkl").read_bytes() == BODY


def test_a_pickle_cut_short_is_not_kept_where_the_server_gives_no_length(server, empty_cache):
    server.lengths = False
    with pytest.raises(UserError, match="cannot be read"):
        fetch([server.publish("a.pkl", BODY, ("cut", 1000), ("cut", 1000))])
    assert left_in(empty_cache) == []


@pytest.mark.parametrize("later", [BODY, pickle.dumps(-np.arange(5000))], ids=["the same file", "a changed file"])
def test_a_failure_keeps_what_has_arrived_for_the_next_run(server, later):
    links = [server.publish("a.pkl", BODY), server.publish("b.tar.gz", tarred("b"))]
    links.append(server.publish("c.pkl", BODY, ("cut", 1000), *[("status", 503)] * 2))
    with pytest.raises(UserError, match="503"):
        fetch(links)
    server.asked.clear()
    server.files["c.pkl"] = later
    folder = fetch(links)
    assert server.asked == [("c.pkl", "bytes=1000-")]
    assert [(folder / name).read_bytes() for name in ("a.pkl", "b", "c.pkl")] == [BODY, b"", later]


@pytest.mark.parametrize("held", [BODY, BODY + b"more"], ids=["all of it", "too much"])
def test_a_part_that_reaches_the_end_of_the_file(server, tmp_path, held):
    (tmp_path / "part").write_bytes(held)
    transfer.transfer(server.publish("a.pkl", BODY).url, tmp_path / "part")
    assert (tmp_path / "part").read_bytes() == BODY
    assert len(server.asked) == (1 if held == BODY else 2)


def test_what_release_0_1_0_cached_is_kept_and_completed(server, empty_cache):
    links = [server.publish("a.pkl", BODY), server.publish("b.tar.gz", tarred("b")), server.publish("c.pkl", BODY)]
    folder = empty_cache / "downloads" / digest_of(*(link.url for link in links)).hex()[:16]
    folder.mkdir(parents=True)
    for name, content in {"a.pkl": BODY, "b": b"", "c.pkl": BODY[:700]}.items():
        (folder / name).write_bytes(content)
    assert (fetch(links) / "c.pkl").read_bytes() == BODY
    assert server.asked == [("c.pkl", "bytes=700-")]


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: os.truncate(file, 700)], ids=["deleted", "cut"])
def test_a_file_damaged_in_the_cache_is_restored(server, damage):
    links = [server.publish("a.pkl", BODY)]
    damage(fetch(links) / "a.pkl")
    assert (fetch(links) / "a.pkl").read_bytes() == BODY


def test_sound_files_that_are_not_the_benchmark_say_how_to_start_afresh(server):
    standard, link = Standard.named("mini_imagenet"), server.publish("a.tar.gz", tarred("a"))
    with pytest.raises(UserError, match=r"(?s)does not hold mini_imagenet.*delete .*downloads"):
        replace(standard, benchmark=replace(standard.benchmark, links=(link,))).read(None)


def test_every_link_is_https():
    assert {link.url.partition(":")[0] for each in BENCHMARKS.values() for link in each.links} == {"https"}


def test_a_redirect_is_followed_but_not_to_plain_http(server):
    moved = server.publish("a.pkl", b"?", ("redirect", server.publish("b.pkl", BODY).url))
    assert (fetch([moved]) / "a.pkl").read_bytes() == BODY
    with Server() as plain:
        with pytest.raises(UserError, match="not HTTPS"):
            fetch([server.publish("c.pkl", b"?", ("redirect", plain.publish("c.pkl", BODY).url))])
        assert plain.asked == []


def test_a_certificate_that_is_not_trusted_ends_the_download(server, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "authority.pem")
    with pytest.raises(UserError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch([server.publish("a.pkl", BODY)])
    assert server.asked == []
