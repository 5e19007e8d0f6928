import http.server
import io
import tarfile
import threading

import pytest

from sklearn_constrained._data.sentences import fetch
from sklearn_constrained.datasets import fetch_treebank

ADDRESS = "/UniversalDependencies/UD_English-EWT/archive/r2.16.tar.gz"


def archive(includes_text="yes"):
    line = "1\t{}\t_\t_\t_\t_\t0\troot\t_\t_\n\n".format
    files = {
        "README.md": f"About\nIncludes text: {includes_text}\n"
        "License: CC BY-SA 4.0\nContributors: The Treebank Team\n",
        "en_ewt-ud-train-b.conllu": line("second"),
        "en_ewt-ud-train-a.conllu": line("first"),
        "en_ewt-ud-test.conllu": line("test"),
        "not-to-release/en_ewt-ud-dev.conllu": line("draft"),
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"UD_English-EWT-r2.16/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.fixture
def replies(monkeypatch, tmp_path):
    """The bodies or error codes that a server on loopback will send, one for each request."""
    bodies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = bodies.pop(0) if self.path == ADDRESS else 404
            self.send_response(body if isinstance(body, int) else 200)
            self.end_headers()
            if isinstance(body, bytes):
                self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(
            fetch,
            "_URL",
            fetch._URL.replace(
                "https://github.com", f"http://127.0.0.1:{server.server_port}"
            ),
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path))
        yield bodies
        server.shutdown()


def test_download_is_retried_and_then_cached(replies):
    replies += [503, archive()]
    with pytest.warns(UserWarning, match="Retry"):
        treebank = fetch_treebank("en_ewt", delay=0)
    assert [sentence.field("form") for sentence in treebank.train[0]] == [
        ("first",),
        ("second",),
    ]
    assert (treebank.dev, treebank.license) == (None, "CC BY-SA 4.0")
    assert "The Treebank Team" in treebank.citation
    assert fetch_treebank("UD_English-EWT", download_if_missing=False) == treebank


@pytest.mark.parametrize(
    "body", [archive()[:100], b"<html>Log in</html>", b""], ids=["cut", "page", "empty"]
)
def test_a_broken_download_is_not_cached(replies, body, tmp_path):
    replies.append(body)
    with pytest.raises(OSError, match="damaged, and has been removed"):
        fetch_treebank("en_ewt", n_retries=0)
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("en_nope", "There is no .*UD_English-NOPE"), ("../x", "Unknown treebank")],
)
def test_an_unknown_treebank_is_named(replies, name, message):
    with pytest.raises(ValueError, match=message):
        fetch_treebank(name, n_retries=0)


def test_a_treebank_without_its_words_is_announced(replies):
    replies.append(archive(includes_text="no"))
    with pytest.warns(UserWarning, match="comes without its words"):
        fetch_treebank("en_ewt")
