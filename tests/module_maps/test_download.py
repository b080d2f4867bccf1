import hashlib
import http.server
import socket
import threading
from pathlib import Path

import pytest

from tests.module_maps.experiments import TINY_GPT, VERSE, refusal, train, write_idx_folder


@pytest.fixture(autouse=True)
def own_cache_and_no_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    """Serves the working directory on loopback, and keeps the paths that were asked for."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.asked.append(self.path)

        def log_error(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download_of(file, port):
    checksum = hashlib.sha256(Path(file).read_bytes()).hexdigest()
    return {"url": f"http://127.0.0.1:{port}/{file}", "sha256": checksum}


def text_stages(port):
    Path("verse.txt").write_text(VERSE)
    data = {"name": "text", "context": 8, "download": download_of("verse.txt", port)}
    return {"input": data, "model": TINY_GPT, "forward": "language_model"}


def cached():
    return [file for file in Path("cache").rglob("[!.]*") if file.is_file()]


def test_a_text_is_fetched_once_and_trains_as_the_local_copy_does(server):
    stages = text_stages(server.server_port)
    local = train("input.path=verse.txt", "output.folder=local", **stages).metrics
    assert server.asked == []
    assert train(**stages).metrics == train("output.folder=again", **stages).metrics == local
    assert server.asked == ["/verse.txt"]


def test_images_are_fetched_once(server):
    write_idx_folder(zipped=True)
    files = sorted(Path("images").iterdir())
    data = {"name": "idx_images", "download": [download_of(f, server.server_port) for f in files]}
    local = train("input.folder=images", "output.folder=local", input=data).metrics
    assert train(input=data).metrics == local
    assert server.asked == [f"/{file}" for file in files]


def test_a_damaged_cache_is_fetched_again(server):
    stages = text_stages(server.server_port)
    train(**stages)
    (file,) = cached()
    file.write_text(VERSE[:200])
    train("output.folder=again", **stages)
    assert file.read_text() == VERSE


def test_a_file_with_the_wrong_checksum_is_refused_and_not_kept(server):
    stages = text_stages(server.server_port)
    Path("verse.txt").write_text(VERSE.upper())
    assert "invalid hash value" in refusal(**stages)
    assert cached() == []


def test_a_checksum_must_be_whole(server):
    stages = text_stages(server.server_port)
    stages["input"]["download"]["sha256"] = ""
    assert "sha256" in refusal(**stages)
    assert server.asked == []


def test_a_file_that_has_gone_says_how_to_use_a_local_copy(server):
    stages = text_stages(server.server_port)
    Path("verse.txt").unlink()
    message = refusal(**stages)
    assert "verse.txt: File not found" in message and "add input.path=FILE" in message


def test_offline_it_says_how_to_use_a_local_copy():
    write_idx_folder()
    with socket.socket() as deaf:  # Bound, so that the port is ours, but not listening.
        deaf.bind(("127.0.0.1", 0))
        download = download_of("images/train-images-idx3-ubyte", deaf.getsockname()[1])
        message = refusal(input={"name": "idx_images", "download": [download]})
    assert "Connection refused" in message and "add input.folder=FOLDER" in message
    assert socket.getdefaulttimeout() is None
