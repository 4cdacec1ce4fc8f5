"""Merging an environment's work on the worker, for a client that has no checkout."""

import os

from hutch.core.config import Config
from hutch.core.environments import Base, Identity
from hutch.core.summaries import short_list
from hutch.core.text import path_text
from hutch.errors import Conflict, Error
from hutch.worker.git.origin import origin_of
from hutch.worker.git.store import Store


def merge_onto_origin(store: Store, base: Base, config: Config, author: Identity, tip: str) -> Base:
    """The user's branch as it was last sent, and on top of it a commit of the merged files."""
    shown = origin_of(store, base, config, author).refs().get(f"refs/heads/{base.ref}")
    head = store.filtered_commits().get(shown, shown) if shown else base.commit
    if store.work.run("rev-list", "-1", base.commit, f"^{head}"):
        raise Conflict(
            f"{base.ref} no longer has the commit that the work started from",
            hint="Run `hutch check` in the checkout, which can tell the work from that commit.",
        )
    objects, ours = store.objects, head
    if base.dirty:  # As a common ancestor, the user's uncommitted edits are not part of the work.
        ours = objects.write_commit(objects.tree_of(head), [head, base.dirty], author, "Base", 0)
    options = ("--write-tree", "-z", "--name-only", "--no-messages")
    with store.work.start("merge-tree", *options, ours, tip) as git:
        tree, *conflicts = os.fsdecode(git.communicate()[0]).removesuffix("\0").split("\0")
    if not tree:
        raise Error("git on the worker could not merge the work", hint="It needs git 2.38.")
    if git.returncode:
        paths = short_list([*map(path_text, conflicts)], 10) or "a renamed folder"
        raise Conflict(f"the work conflicts with {base.ref} in {paths}")
    if tree == objects.tree_of(head):
        return Base(base.ref, head)
    merged = objects.write_commit(tree, [head], author, "Merge the work", 0)
    store.work.set_ref(f"refs/work/{merged}", merged)
    return Base(base.ref, head, merged)
