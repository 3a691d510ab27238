"""A file in memory behaves as a real one does, and its digest follows its bytes."""

from hypothesis import given
from hypothesis import strategies as st

from chaoskit.core.content import Content
from chaoskit.core.op import ROOT_NODE
from chaoskit.core.tree import Tree
from chaoskit.system import disk

places = st.sampled_from([0, 1, 100, 4095, 4096, 4097, 8192, 9000, 20000])
# An edit is an offset, a length and a byte to write. Without a length, it resizes the file to the offset.
edits = st.lists(st.tuples(places, st.none() | places, st.integers(0, 3)), max_size=8)


def edit(content, model, changes):
    """Makes the same edits to a `Content` and to `model`, a plain bytearray."""
    for offset, length, byte in changes:
        if length is None:
            content.resize(offset)
            model[:] = model[:offset].ljust(offset, b"\0")
        elif length:
            content.write(offset, bytes([byte]) * length)
            model[:] = model.ljust(offset, b"\0")
            model[offset : offset + length] = bytes([byte]) * length


@given(first=edits, second=edits)
def test_content_behaves_as_a_file_does_in_memory_and_over_one_on_disk(tmp_path_factory, first, second):
    root = tmp_path_factory.mktemp("content")
    content = Content()
    model = bytearray()
    edit(content, model, first)
    disk.build(Tree({ROOT_NODE: {"f": 2}, 2: content}, {ROOT_NODE: 0o755, 2: 0o600}), root / "base")
    tree = disk.scan(root / "base")[0]
    edit(tree.content(2), model, second)
    disk.build(tree, root / "changed")

    plain = Content()
    plain.write(0, bytes(model))
    assert tree.content(2).read() == (root / "changed/f").read_bytes() == model
    assert tree.content(2).digest() == plain.digest()


def test_the_digest_depends_on_where_a_block_is():
    one, other = Content(), Content()
    one.write(0, b"a" * 4096 + b"b" * 4096)
    other.write(0, b"b" * 4096 + b"a" * 4096)
    assert one.digest() != other.digest()


def test_a_copy_of_a_tree_is_not_changed_with_it():
    tree = Tree({ROOT_NODE: {"f": 2}, 2: Content()}, {ROOT_NODE: 0o755, 2: 0o600})
    tree.content(2).write(0, b"old")
    copy = tree.copy()
    tree.content(2).write(0, b"new")
    assert copy.files()["f"].read() == b"old"
    assert copy.differences(tree) == ["f"]
