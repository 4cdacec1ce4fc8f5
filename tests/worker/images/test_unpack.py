import bz2
import gzip
import io
import lzma
import os
import stat
import struct
import tarfile
import tempfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.errors import Damaged
from hutch.wire.messages.images import ImageSettings
from hutch.worker.images.blobs import receive_layer
from hutch.worker.images.export import export
from hutch.worker.images.store import ImageStore
from hutch.worker.layers.store import LayerStore
from hutch.worker.layers.view import View
from tests.support.oci_layouts import digest, entry, folder, hard_link, layer, symlink


@pytest.fixture
def store(tmp_path):
    return ImageStore(tmp_path / "images", LayerStore(tmp_path))


def unpack(store, data, expected=None):
    chunks = (data[start : start + 1000] for start in range(0, len(data), 1000))
    return store.layers.path(*store.unpacked(receive_layer(store, chunks, expected)))


def paths(store, *layers):
    return sorted(path for path, _ in View([unpack(store, each) for each in layers]).walk())


def two_zstd_frames(data):
    return zstandard.compress(data[:700]) + zstandard.compress(data[700:])


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, two_zstd_frames, lzma.compress, bz2.compress]
)
def test_every_compression_gives_the_same_files(store, compress):
    contents = os.urandom(1_200_000)
    data = compress(layer(entry("a/big", contents), entry("a/é b", b"small")))

    root = unpack(store, data, digest(data))

    assert (root / "a/big").read_bytes() == contents
    assert (root / "a/é b").read_bytes() == b"small"


def test_modes_times_and_links_are_kept(store):
    root = unpack(
        store,
        layer(
            folder("./tmp/", mode=0o1777, mtime=1000),
            entry("./tmp/tool", b"x", mode=0o4750, mtime=2000),
            hard_link("same", "./tmp/tool"),
            symlink("link", "/tmp/tool"),
            entry("null", type=tarfile.CHRTYPE),
        ),
    )

    assert (stat.S_IMODE((root / "tmp").stat().st_mode), (root / "tmp").stat().st_mtime) == (
        0o1777,
        1000,
    )
    assert (stat.S_IMODE((root / "same").stat().st_mode), (root / "same").stat().st_mtime) == (
        0o4750,
        2000,
    )
    assert (root / "same").samefile(root / "tmp/tool")
    assert os.readlink(root / "link") == "/tmp/tool"
    assert not os.path.lexists(root / "null")


def test_a_hard_link_may_lead_to_a_lower_layer(store):
    def add(*layers):
        digests = [receive_layer(store, iter([each]), None) for each in layers]
        store.add(digest(b"".join(layers)), "name", digests, ImageSettings())
        return store.layers.view(store.find("name").layers)

    lower = layer(folder("bin", mode=0o750), entry("bin/tool", b"old", mode=0o755), entry("other"))
    links = hard_link("a", "bin/tool"), hard_link("b", "a"), hard_link("other", "./bin/tool")

    view = add(lower, layer(*links))
    assert len({view.find(path).status.st_ino for path in ("a", "b", "other", "bin/tool")}) == 1
    assert (view.read("other"), view.find("bin").status.st_mode & 0o777) == (b"old", 0o750)
    view = add(lower, layer(*links, entry("bin/tool", b"new"), entry("b", b"own")))
    assert [view.read(path) for path in ("a", "b", "bin/tool")] == [b"old", b"own", b"new"]
    with pytest.raises(Damaged, match="'a' is a hard link to 'bin/tool'"):
        add(layer(*links))


def test_attributes_survive_an_export(store, tmp_path):
    attributes = {"user.binary": b"\xff\0key\n"}
    if os.getuid() == 0:
        attributes["security.capability"] = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)
    (tool := tmp_path / "source/tool").parent.mkdir()
    tool.touch()
    for name, value in attributes.items():
        os.setxattr(tool, name, value)

    def exported(*secrets):
        export(
            View([tool.parent]), sink := io.BytesIO(), is_private=lambda _: False, secrets=secrets
        )
        return unpack(store, sink.getvalue()) / "tool"

    assert {name: os.getxattr(exported(), name) for name in attributes} == attributes
    assert not exported(b"\xff\0key").exists()


def test_whiteouts_hide_only_what_lower_layers_hold(store):
    lower = layer(*(entry(name) for name in ("gone", "kept", "a/old", "b/old", "c/old", "again")))
    upper = layer(
        entry(".wh.gone"),
        entry("a/new"),
        entry("a/.wh..wh..opq"),
        entry(".wh.b"),
        entry("b/new"),
        entry(".wh.c"),
        entry("again"),
        entry(".wh.again"),
    )

    assert paths(store, lower, upper) == ["a", "a/new", "again", "b", "b/new", "kept"]


def test_an_archive_cannot_set_the_overlays_own_attributes(store):
    headers = {"SCHILY.xattr.user.overlay.redirect": "/etc", "SCHILY.xattr.user.note": "kept"}

    root = unpack(store, layer(folder("a", pax_headers=headers)))

    assert os.listxattr(root / "a") == ["user.note"]


def test_a_path_through_a_link_lands_inside(store):
    data = layer(symlink("bin", "/usr/bin"), entry("bin/sh"), entry("../../up"), entry("/top"))

    assert paths(store, data) == ["bin", "top", "up", "usr", "usr/bin", "usr/bin/sh"]


PARTS = st.sampled_from(
    ["a", "b", "..", ".", "", "file", "OUT", ".wh.a", ".wh..", ".wh...", ".wh..wh..opq"]
)
NAMES = st.lists(PARTS, min_size=1, max_size=3).map("/".join)
TARGETS = NAMES | st.sampled_from(["OUT", "OUT/file", "../../outside", "../../outside/file"])


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from("fdssh"), NAMES, TARGETS), max_size=6))
def test_no_entry_touches_anything_outside_its_layer(plan):
    with tempfile.TemporaryDirectory() as name:
        (outside := Path(name, "outside")).mkdir()
        (outside / "file").write_text("untouched")
        store = ImageStore(Path(name, "images"), LayerStore(Path(name)))
        before = [os.stat(path).st_ctime_ns for path in (outside, outside / "file")]
        makers = {
            "f": lambda path, _: entry(path, b"changed"),
            "d": lambda path, _: folder(path, mode=0o700),
            "s": symlink,
            "h": hard_link,
        }
        entries = [
            makers[kind](*(each.replace("OUT", str(outside)) for each in names))
            for kind, *names in plan
        ]

        try:
            kept = [unpack(store, layer(*entries))]
        except Damaged:
            kept = []

        assert [os.stat(path).st_ctime_ns for path in (outside, outside / "file")] == before
        assert (outside / "file").stat().st_nlink == 1
        assert [*outside.iterdir()] == [outside / "file"]
        assert [*store.layers.folder.iterdir(), *store.layers.scratch.iterdir()] == kept


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"not an archive" * 100,
        gzip.compress(layer(entry("a", os.urandom(5000))))[:2000],
        zstandard.compress(layer(entry("a", os.urandom(5000))))[:2000],
        layer(entry("a", bytes(5000)))[:2000],
        layer(symlink("a", "a"), entry("a/b")),
        layer(entry("n" * 300)),
    ],
    ids=["empty", "text", "cut-gzip", "cut-zstd", "cut-tar", "loop", "long"],
)
def test_a_broken_archive_is_refused_and_leaves_nothing(store, data):
    with pytest.raises(Damaged):
        unpack(store, data)

    assert not [*store.layers.folder.iterdir(), *store.layers.scratch.iterdir()]


def test_a_layer_with_another_digest_is_not_kept(store):
    with pytest.raises(Damaged, match="its digest is"):
        unpack(store, layer(entry("a")), digest(b"other"))

    assert not [*store.layers.folder.iterdir()]
