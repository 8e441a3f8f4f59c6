"""Tests of `qtlc lsp`, which run it as a subprocess and exchange JSON-RPC messages with it, as an editor does."""

import json
import subprocess
import sys
from itertools import count
from threading import Timer

import pytest


class Editor:
    def __init__(self, process):
        self.process = process
        self.request_ids = count()

    def send_message(self, method, params=None, **fields):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def receive_message(self):
        headers = dict(line.split(b": ") for line in iter(lambda: self.process.stdout.readline().strip(), b""))
        return json.loads(self.process.stdout.read(int(headers[b"Content-Length"])))

    def send_request(self, method, params=None):
        self.send_message(method, params, id=next(self.request_ids))
        return self.receive_message()["result"]

    def notify_and_get_diagnostics(self, event, **params):
        self.send_message(f"textDocument/{event}", params)
        return self.receive_message()["params"]["diagnostics"]

    def open_document(self, path, text):
        return self.notify_and_get_diagnostics(
            "didOpen", textDocument={"uri": path.as_uri(), "languageId": "qtl", "version": 1, "text": text}
        )


@pytest.fixture(scope="module")
def editor():
    with subprocess.Popen(
        [sys.executable, "-m", "qtlc", "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        watchdog = Timer(120, process.kill)  # a silent server fails the test instead of hanging it
        watchdog.start()
        try:
            editor = Editor(process)
            assert editor.send_request("initialize", {"capabilities": {}})["capabilities"]["hoverProvider"]
            editor.send_message("initialized", {})
            yield editor
            editor.send_request("shutdown")
            editor.send_message("exit")
            assert process.wait() == 0
        finally:
            watchdog.cancel()
            process.kill()


def make_range(line, start, end):
    return {"start": {"line": line, "character": start}, "end": {"line": line, "character": end}}


def test_diagnostics_are_updated_after_each_edit(editor, tmp_path):
    path = tmp_path / "my spec.qtl"
    [error] = editor.open_document(
        path, 'model m {\r\n  let s = "🐜"; qubits 1; encode angel\r\n  measure bloch(0)\r\n}'
    )
    assert (error["range"], error["severity"]) == (make_range(1, 33, 38), 1)  # the ant is two UTF-16 units
    assert "did you mean `angle`?" in error["message"]

    change = {"range": error["range"], "text": "angle"}
    [warning] = editor.notify_and_get_diagnostics(
        "didChange", textDocument={"uri": path.as_uri(), "version": 2}, contentChanges=[change]
    )
    assert (warning["code"], warning["severity"], warning["range"]) == ("zero_outputs", 2, make_range(2, 2, 18))
    assert editor.notify_and_get_diagnostics("didClose", textDocument={"uri": path.as_uri()}) == []


def test_error_in_an_imported_file_is_shown_with_its_location(editor, tmp_path):
    (tmp_path / "other.qtl").write_text("\nlet a = b")
    [error] = editor.open_document(tmp_path / "main.qtl", 'use "other.qtl"')
    assert "other.qtl:2: unknown name `b`" in error["message"]


def test_completion_hover_and_formatting(editor, tmp_path):
    path = tmp_path / "a.qtl"
    editor.open_document(path, 'model m {\nlet s="🐜🐜🐜"; head svm }')
    document = {"textDocument": {"uri": path.as_uri()}}
    position = document | {"position": {"line": 1, "character": 23}}
    labels = {item["label"] for item in editor.send_request("textDocument/completion", position)}
    trained_heads = {"linear", "logistic", "direct", "identity"}
    fitted_heads = {"svm", "ridge", "nearest_centroid", "random_forest", "gradient_boosting"}
    assert labels == {"kind=", "s", *trained_heads, *fitted_heads}
    assert "support-vector" in editor.send_request("textDocument/hover", position)["contents"]["value"]
    [edit] = editor.send_request(
        "textDocument/formatting", document | {"options": {"tabSize": 2, "insertSpaces": True}}
    )
    assert edit["newText"] == 'model m {\n  let s = "🐜🐜🐜"; head svm }\n'
    assert edit["range"]["end"] == {"line": 2, "character": 0}


@pytest.mark.parametrize("character", ["\u2028", "\f", "\x85"])
def test_only_the_protocols_line_endings_split_lines(editor, tmp_path, character):
    path = tmp_path / "a.qtl"
    editor.open_document(path, f"# one{character}line\nlet a=1\n")
    change = {"range": make_range(1, 6, 7), "text": "2"}
    editor.notify_and_get_diagnostics(
        "didChange", textDocument={"uri": path.as_uri(), "version": 2}, contentChanges=[change]
    )
    options = {"textDocument": {"uri": path.as_uri()}, "options": {"tabSize": 2, "insertSpaces": True}}
    [edit] = editor.send_request("textDocument/formatting", options)
    assert edit["newText"] == f"# one{character}line\nlet a = 2\n"
    assert edit["range"]["end"] == {"line": 2, "character": 0}
