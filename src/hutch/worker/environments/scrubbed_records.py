"""A copy of an environment's records with more secrets masked than when they were written."""

import re
from contextlib import suppress

from hutch.core.record_format import STEP_FILE, decode_step, encode_step
from hutch.errors import Damaged
from hutch.worker.git.store import Store
from hutch.worker.git.trees import FILE, Entry, TreeEditor
from hutch.worker.policy.scrubbing import SecretScrubber

_TREE_AND_PARENT = re.compile(rb"tree \w+\n(parent \w+\n)?")


def scrubbed_records(store: Store, record: str, scrubber: SecretScrubber) -> str:
    """The copy's last commit. Authors and times are kept, so each copy is the same."""
    objects, trees = store.objects, store.trees
    parent = old = new = None
    for commit in (
        store.work.run("rev-list", "--first-parent", "--reverse", record).decode().split()
    ):
        tree, editor = objects.tree_of(commit), TreeEditor(trees, new)
        for path, _, entry in trees.changed_files(old, tree):
            if entry and (data := objects.read(entry.oid)) != (
                clean := _scrubbed(path, data, scrubber)
            ):
                entry = Entry(FILE, objects.write(b"blob", clean))
            editor.set(path, entry)
        old, new = tree, editor.write()
        header = f"tree {new}\n" + (f"parent {parent}\n" if parent else "")
        text = _TREE_AND_PARENT.sub(header.encode(), original := objects.read(commit), count=1)
        parent = commit if text == original else objects.write(b"commit", text)
    return parent or record


def _scrubbed(path: bytes, data: bytes, scrubber: SecretScrubber) -> bytes:
    if path.endswith(f"/{STEP_FILE}".encode()):
        with suppress(Damaged):
            clean = scrubber.step(step := decode_step(data, 0))
            return data if clean == step else encode_step(clean)
    return scrubber.record(data)
