"""The reference store keeps its data across reopening, and refuses a directory that is damaged."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaoskit.refstore import Corrupt, Locked, Store, StoreError, wal
from chaoskit.refstore.store import MAX_VALUE_BYTES

keys = st.sampled_from(["", "a", "b", "é\n"])
actions = st.lists(
    st.tuples(st.sampled_from(["put", "put", "delete", "batch", "checkpoint", "reopen"]), keys, st.text()), max_size=12
)


@given(actions)
def test_the_store_behaves_as_a_dictionary(tmp_path_factory, actions):
    directory = tmp_path_factory.mktemp("store")
    model = {}
    store = Store(directory)
    for action, key, value in [*actions, ("reopen", "", "")]:
        if action == "put":
            store.put(key, value)
            model[key] = (value, model.get(key, ("", 0))[1] + 1)
        elif action == "delete":
            store.delete(key)
            model.pop(key, None)
        elif action == "batch":
            store.write_batch({key: None, "batched": value})
            model.pop(key, None)
            model["batched"] = (value, model.get("batched", ("", 0))[1] + 1)
        elif action == "checkpoint":
            store.checkpoint()
        else:
            store.close()
            store = Store(directory)
        assert store.entries() == model
    store.close()


@pytest.fixture
def filled(tmp_path):
    with Store(tmp_path) as store:
        store.put("saved", "0")
        store.checkpoint()
        store.put("a", "first")
        store.put("b", "second")
    return tmp_path


def test_a_torn_last_record_is_dropped_and_later_writes_survive(filled):
    mark = (filled / "SYNCED").read_bytes()
    with Store(filled) as store:
        store.put("torn", "never synced")
    (filled / "SYNCED").write_bytes(mark)
    (segment,) = (filled / "wal").iterdir()
    segment.write_bytes(segment.read_bytes()[:-2])
    with Store(filled) as store:
        store.put("c", "third")
    with Store(filled) as store:
        assert sorted(store.entries()) == ["a", "b", "c", "saved"]


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("wal/*", lambda data: data.replace(b"first", b"fir$t"), "not the last"),
        ("wal/*", lambda data: data.replace(b"second", b"secone"), "had been synced"),
        ("wal/*", lambda data: b"", "had been synced"),
        ("wal/*", None, "no segment"),
        ("checkpoints/*/blobs/0.json", lambda data: data + b" ", "digest"),
        ("CURRENT", lambda data: b"", "CURRENT is damaged"),
        ("CURRENT", None, "no segment"),
        ("FORMAT", lambda data: data.replace(b"1", b"3"), "format"),
    ],
)
def test_damage_is_refused_and_left_as_it_is(filled, pattern, damage, message):
    (path,) = filled.glob(pattern)
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    before = {path: path.read_bytes() for path in filled.glob("*/**/*") if path.is_file()}
    with pytest.raises(Corrupt, match=message):
        Store(filled)
    assert before == {path: path.read_bytes() for path in filled.glob("*/**/*") if path.is_file()}


@pytest.mark.parametrize("note", [b"", bytes(12), b"\xff" * 12])
def test_a_damaged_note_of_what_is_synced_is_written_anew(filled, note):
    sound = (filled / "SYNCED").read_bytes()
    (filled / "SYNCED").write_bytes(note)
    with Store(filled) as store:
        assert len(store.entries()) == 3
    assert (filled / "SYNCED").read_bytes() == sound


def test_a_directory_of_other_files_is_not_taken_over(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(Corrupt, match="neither empty nor a store"):
        Store(tmp_path)


def test_segments_roll_over_and_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(wal, "SEGMENT_BYTES", 10)
    with Store(tmp_path) as store:
        for key in "abc":
            store.put(key, key)
    with Store(tmp_path) as store:
        assert len(store.entries()) == len(list(tmp_path.glob("wal/*"))) == 3
        store.checkpoint()
        store.checkpoint()
    assert [path.name for path in tmp_path.glob("wal/*")] == ["000000000004.log"]
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["gen-2"]


def test_an_unlinked_log_is_restored(tmp_path):
    with Store(tmp_path) as store:
        store.put("a", "1")
        next(tmp_path.glob("wal/*")).unlink()
        store.put("b", "2")
        assert store.health()["restored_bytes"] == next(tmp_path.glob("wal/*")).stat().st_size


def test_a_second_opener_is_refused_until_the_first_closes(tmp_path):
    with Store(tmp_path) as first, pytest.raises(Locked, match="held by pid"):
        Store(tmp_path)
    with pytest.raises(StoreError, match="closed"):
        first.put("a", "1")
    Store(tmp_path).close()


def test_a_value_at_the_limit_is_stored_and_one_byte_more_is_not(tmp_path):
    with Store(tmp_path) as store:
        store.put("a", "x" * MAX_VALUE_BYTES)
        with pytest.raises(ValueError, match="longer"):
            store.put("a", "x" * (MAX_VALUE_BYTES + 1))
        assert len(store.get("a")) == MAX_VALUE_BYTES


def test_writes_during_checkpoints_survive_once_each(tmp_path):
    def write_often(key):
        for number in range(50):
            store.put(key, str(number))

    with Store(tmp_path) as store:
        writers = [threading.Thread(target=write_often, args=[key]) for key in "abc"]
        for writer in writers:
            writer.start()
        while any(writer.is_alive() for writer in writers):
            store.checkpoint()
    with Store(tmp_path) as store:
        assert store.entries() == dict.fromkeys("abc", ("49", 50))


def test_a_checkpoint_keeps_the_newest_receipts(tmp_path, monkeypatch):
    monkeypatch.setattr("chaoskit.refstore.store.KEPT_RECEIPTS", 1)
    batch = [("old", "a", "1"), ("new", "b", "2")]
    with Store(tmp_path) as store:
        assert store.deliver(batch) == store.deliver(batch) == [1, 2]
        store.checkpoint()
    with Store(tmp_path) as store:
        assert store.deliver(batch) == [3, 2]


def test_the_timer_syncs_a_write_that_did_not_wait(tmp_path, monkeypatch):
    synced = threading.Event()

    def note_sync_by_timer(fd):
        if threading.current_thread() is not threading.main_thread():
            synced.set()

    with Store(tmp_path, sync_every_s=0.01) as store:
        monkeypatch.setattr("os.fsync", note_sync_by_timer)
        store.put("a", "1", sync=False)
        assert synced.wait(30)


def test_damage_is_refused_once_a_later_record_shows_that_it_was_synced(tmp_path):
    with Store(tmp_path, sync_every_s=600) as store:
        store.put("a", "damaged", sync=False)
        store.put("b", "2")
        store.put("c", "3")
    (log,) = tmp_path.glob("wal/*")
    log.write_bytes(log.read_bytes().replace(b"damaged", b"DAMAGED"))
    with pytest.raises(Corrupt):
        Store(tmp_path)


def test_a_directory_keeps_format_1_until_its_first_batch(filled):
    with Store(filled) as store:
        store.write_batch({})
        store.write_batch({"one change": "needs no new kind of record"})
        assert Store.probe(filled) == "chaoskit-refstore 1"
        store.write_batch({"a": None, "b": ""})
        assert Store.probe(filled) == "chaoskit-refstore 2"
    with Store(filled) as store:
        assert [store.get(key) for key in ("saved", "a", "b")] == ["0", None, ""]


@pytest.mark.parametrize(
    "changes",
    [
        [("a", "1")],
        {"a": "1", "b": 2},
        {"a": "1", 2: "b"},
        {"a": "1", "b": "x" * MAX_VALUE_BYTES},
        {"a": "1", "b": "\udc80"},
    ],
    ids=["pairs", "value", "key", "size", "surrogate"],
)
def test_a_bad_batch_changes_nothing(tmp_path, changes):
    with Store(tmp_path) as store:
        with pytest.raises((TypeError, ValueError)):
            store.write_batch(changes)
        assert store.entries() == {}
