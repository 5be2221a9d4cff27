import socket
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import Mock

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError
from tensorflow_datasets.core.download.extractor import ExtractError

from rbm_tf.data.sources import load
from rbm_tf.errors import InputError


@pytest.fixture
def set_download_port(monkeypatch, tmp_path):
    """Gives TFDS an empty cache, and returns a function that points it at a localhost port."""
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    config = tfds.builder_cls("movielens").builder_configs["1m-ratings"]
    return lambda port: monkeypatch.setattr(
        config, "_download_url", f"http://127.0.0.1:{port}/ml-1m.zip"
    )


def test_archive_is_downloaded_once_and_cached(set_download_port, tmp_path, to_tuples):
    with zipfile.ZipFile(tmp_path / "ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/ratings.dat", "1::7::5::978300760\n2::8::3::978300761\n")
        archive.writestr("ml-1m/users.dat", "1::F::1::10::11111\n2::M::56::16::22222\n")
        archive.writestr("ml-1m/movies.dat", "7::Été::Comedy|War\n8::Up::Drama\n".encode("latin-1"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        set_download_port(server.server_port)
        load("movielens/1m-ratings")
        server.shutdown()
    dataset = load("movielens/1m-ratings")
    assert to_tuples(dataset) == [("1", "7", 5, 978300760), ("2", "8", 3, 978300761)]
    assert dataset.interactions.items.titles.tolist() == ["Été", "Up"]
    assert dataset.interactions.items.genres.tolist() == ["Comedy|War", "Drama"]


@pytest.mark.parametrize("error", [NonMatchingChecksumError, ExtractError])
def test_invalid_archive_raises_single_line_error(error, set_download_port, monkeypatch):
    monkeypatch.setattr("requests.head", Mock())
    builder = tfds.builder_cls("movielens")
    monkeypatch.setattr(builder, "download_and_prepare", Mock(side_effect=error("a\nb")))
    with pytest.raises(InputError, match=r"^[^\n]*not the archive[^\n]*$"):
        load("movielens/1m-ratings")


def test_connection_error_suggests_data_flag(set_download_port):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        set_download_port(closed_socket.getsockname()[1])
        with pytest.raises(InputError, match="--data PATH"):
            load("movielens/1m-ratings")


def test_unknown_name_error_lists_valid_names():
    with pytest.raises(InputError, match="movielens/100k-ratings"):
        load("movielens/2m-ratings")
