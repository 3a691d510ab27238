"""Nothing leaves the public interface by accident. An addition passes; a removal or a change fails."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from chaoskit.refstore.client import Client

HERE = Path(__file__).parent


def test_every_released_name_parameter_option_and_list_entry_is_still_there(tmp_path):
    listing = subprocess.run([sys.executable, HERE / "list_surface.py"], cwd=tmp_path, capture_output=True, text=True)
    assert listing.returncode == 0, listing.stderr
    present = set(listing.stdout.splitlines())
    gone = [line for line in (HERE / "surface.txt").read_text().splitlines() if line not in present]
    assert not gone, "These lines of surface.txt are no longer true:\n" + "\n".join(gone)


@pytest.fixture
def client(tmp_path):
    command = [sys.executable, "-m", "chaoskit.refstore", tmp_path / "store"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            with Client(daemon.stdout.readline().removeprefix("listening on ").strip(), timeout_s=60) as client:
                yield client
        finally:
            daemon.terminate()


def test_the_daemon_answers_every_released_method_with_its_parameters_by_name(client):
    def call(method, **params):
        reply = client.post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
        assert "error" not in reply
        return reply["result"]

    assert call("put", key="kept", value="1") is None
    assert call("put", key="deleted", value="2", sync=False) is None
    assert call("delete", key="deleted") is None
    assert call("deliver", batch=[["an id", "delivered", "3"]]) == [4]
    assert call("get", key="kept") == "1"
    assert call("entries") == {"kept": ["1", 1], "delivered": ["3", 1]}
    assert call("checkpoint") == 1
    health = {"generation": 1, "degraded": False, "restored_bytes": 0, "queued": 0, "refused": 0}
    assert call("health").items() >= health.items()
    assert call("cancel", id="never sent") is False
    client.session = call("open_session")
    assert client.session
    assert call("get", key="delivered") == "3"
