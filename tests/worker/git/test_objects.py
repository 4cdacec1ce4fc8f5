"""Git reads the objects that the worker writes."""

import os

import pytest

from hutch.worker.git.bare import BareRepository
from hutch.worker.git.objects import Objects
from hutch.worker.layers.inode_pool import InodePool


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_at_each_size_where_the_encoding_changes(tmp_path, algorithm):
    repository = BareRepository(tmp_path / "work.git")
    repository.create(algorithm)
    objects = Objects(repository, InodePool(tmp_path, lambda refill: None))
    # With its header, a tree of 65,524 bytes is the largest that fits one of zlib's blocks.
    for kind, sizes in (("blob", (0, 1, 3999, 4000)), ("tree", (0, 65_524, 65_525))):
        for data in map(os.urandom, sizes):
            oid = objects.write(kind.encode(), data)
            named = repository.run("hash-object", "--literally", "-t", kind, "--stdin", input=data)
            assert oid == named.decode().strip()
            assert repository.run("cat-file", kind, oid) == objects.read(oid) == data
