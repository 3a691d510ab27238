"""The reference store's daemon serves its store, and speaks JSON-RPC."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from chaoskit.refstore import Store, Unreachable
from chaoskit.refstore.client import Client
from chaoskit.refstore.service import Service


@contextmanager
def daemon(directory, *options):
    command = [sys.executable, "-m", "chaoskit.refstore", "data", *options]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            with Client(process.stdout.readline().split()[-1]) as client:
                yield client
        finally:
            process.kill()


@pytest.mark.parametrize("options", [(), ("--socket", "store.sock")])
def test_a_killed_daemon_comes_back_with_its_writes(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    with daemon(tmp_path, *options) as client:
        client.put("a", "1")
        assert client.checkpoint() == 1
        client.put("c", "3")
        client.write_batch({"b": "2", "c": None})
        client.delete("a")
    with pytest.raises(Unreachable):
        client.get("b")
    with daemon(tmp_path, *options) as client:
        assert client.entries() == {"b": ("2", 1)} and client.get("a") is None


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", -32700),
        (b"[]", -32600),
        (b'{"id": 1, "method": "close"}', -32601),
        (b'{"id": 1, "method": "put", "params": ["a"]}', -32602),
        (b'{"id": 1, "method": "put", "params": {"key": "a", "value": 1}}', -32602),
    ],
)
def test_a_bad_request_gets_its_error_code(tmp_path, body, code):
    with Store(tmp_path) as store:
        assert Service(store).answer("", "", body)["error"]["code"] == code


def test_a_batch_is_answered_in_order_and_a_notification_is_not_answered(tmp_path):
    batch = [{"method": "put", "params": ["a", "1"]}, 5, {"id": "last", "method": "put", "params": ["b", "2"]}]
    with Store(tmp_path) as store:
        malformed, last = Service(store).answer("", "", json.dumps(batch).encode())
        assert malformed["error"]["code"] == -32600
        assert last == {"jsonrpc": "2.0", "id": "last", "result": None}
        assert store.entries().keys() == {"a", "b"}
