"""Files behind URLs, from a server of the test's own."""

import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

from fastpem import read_events
from tests.events.sample_files import (
    NAMES,
    SAMPLES,
    WRITERS,
    expected,
    found,
    structured,
    write_root,
)

# PyTables warns while pandas writes a file.
pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")


class Ranges(BaseHTTPRequestHandler):
    """Serves parts of files, which Python's own handler does not."""

    def do_GET(self):
        path = self.server.folder / urlsplit(self.path).path[1:]
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        part = content[int(span[1]) : int(span[2]) + 1] if span else content
        self.send_response(206 if span else 200)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *message):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as serving:
        serving.folder = tmp_path
        Thread(target=serving.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{serving.server_port}"
        serving.shutdown()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_read_from_a_server(name, server, tmp_path):
    WRITERS[name](tmp_path / name, SAMPLES[1])
    events = read_events(f"{server}/{name}?token=1", columns=NAMES)
    assert events.tolist() == structured(SAMPLES[1])[NAMES].tolist()
    with pytest.raises(FileNotFoundError, match=f"no{name}"):
        read_events(f"{server}/no{name}")


def test_urls_are_searched_and_may_name_a_tree(server, tmp_path):
    for name, sample in zip("ab", SAMPLES, strict=True):
        write_root(tmp_path / f"{name}.root", sample)
    assert found(f"{server}/a.root:events", [f"{server}/b.root"]) == expected()


def test_an_xrootd_url_reaches_fsspec_whole(tmp_path, monkeypatch):
    class Grid(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return path.replace("root://127.0.0.1:1094//store", str(tmp_path))

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "root", Grid)
    write_root(tmp_path / "x.root", {"m": np.ones(2)})
    assert read_events("root://127.0.0.1:1094//store/x.root:events")["m"].tolist() == [1, 1]
