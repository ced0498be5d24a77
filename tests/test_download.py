"""Against a server on the loopback interface."""

import hashlib
import io
import pickle
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from making import TINY, results, run

from datamodules.errors import UserError
from datamodules.sources.benchmarks import BENCHMARKS
from datamodules.sources.download import Link, fetch
from datamodules.sources.standard import Standard


@pytest.fixture
def serve(empty_cache, monkeypatch):
    """Publishes bytes and gives their address. `missing` more bytes are promised than sent."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            body, missing = files.get(self.path, (b"", 0))
            self.send_response(200 if self.path in files else 404)
            self.send_header("Content-Length", str(len(body) + missing))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    def publish(name, body, missing=0):
        files[f"/{name}"] = body, missing
        return f"http://127.0.0.1:{server.server_port}/{name}"

    publish.files = files
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield publish
        server.shutdown()


def tarred(name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


def left_in(cache):
    return [path.name for path in (cache / "downloads").rglob("*") if path.suffix != ".lock"]


def test_training_downloads_mini_imagenet_once(serve, monkeypatch, tmp_path):
    benchmark, links = BENCHMARKS["mini_imagenet"], []
    for link, names in zip(benchmark.links, Standard.named("mini_imagenet").classes.values(), strict=True):
        images = np.random.default_rng(0).integers(256, size=(3 * len(names), 16, 16, 3), dtype=np.uint8)
        content = {
            "image_data": images,
            "class_dict": {name: list(range(3 * at, 3 * at + 3)) for at, name in enumerate(names)},
        }
        links.append(Link(serve(link.url.rpartition("/")[2], pickle.dumps(content))))
    monkeypatch.setitem(BENCHMARKS, "mini_imagenet", replace(benchmark, links=tuple(links)))
    run("train", *TINY, "data=mini_imagenet", "data.image_size=16", "episode.query=2", f"output_dir={tmp_path / 'run'}")
    serve.files.clear()
    run("evaluate", f"checkpoint={tmp_path / 'run'}", "episodes=40", f"output_dir={tmp_path / 'again'}")
    assert results(tmp_path / "again")["accuracy"] == results(tmp_path / "run")["accuracy"]


def test_an_archive_is_checked_and_unpacked(serve):
    body = tarred("data/a.txt")
    assert (fetch([Link(serve("a.tar.gz", body), hashlib.md5(body).hexdigest())], list_folder) / "data/a.txt").is_file()


def list_folder(folder):
    return list(folder.iterdir())


@pytest.mark.parametrize(
    ("cause", "link"),
    [
        ("web page", lambda serve: Link(serve("a.zip", b"<html>Sign in</html>"))),
        ("wrong checksum", lambda serve: Link(serve("a.tar.gz", tarred("a"), missing=10), "0" * 32)),
        ("not a sound archive", lambda serve: Link(serve("a.zip", b"PK", missing=100))),
        ("not a sound archive", lambda serve: Link(serve("a.tar.gz", tarred("../../outside")))),
        ("404", lambda serve: Link(serve("a.zip", b"") + ".gone")),
    ],
)
def test_a_bad_download_is_named_and_leaves_nothing(serve, empty_cache, cause, link):
    with pytest.raises(UserError, match=cause):
        fetch([link(serve)], list_folder)
    assert left_in(empty_cache) == []
    assert not (empty_cache / "outside").exists()


def test_a_pickle_cut_short_is_not_kept(serve, empty_cache):
    standard = Standard.named("mini_imagenet")
    link = Link(serve("cache-train.pkl", pickle.dumps({"data": np.zeros(900)})[:500], missing=100))
    with pytest.raises(UserError, match="cannot be read"):
        replace(standard, benchmark=replace(standard.benchmark, links=(link,))).read(None)
    assert left_in(empty_cache) == []


def test_a_zip_cannot_write_outside_its_folder(serve, empty_cache):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("../../outside", "x")
    folder = fetch([Link(serve("a.zip", buffer.getvalue()))], list_folder)
    assert list(empty_cache.rglob("outside")) == [folder / "outside"]
