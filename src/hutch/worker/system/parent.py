"""The process that stays outside the worker's namespaces.

Containers of a root worker run under high ids, to which root's own folders are closed. An
id-mapped mount opens one to them, and only the machine's root can make such a mount.
"""

import os
import socket
import threading

from hutch.worker.system import linux
from hutch.worker.system.id_maps import CONTAINER_IDS, ROOTS_RANGE
from hutch.worker.system.user_namespaces import new_namespace


class ParentProcess:
    """The worker's end."""

    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream
        self._lock = threading.Lock()

    def idmapped_tree(self, source: str, *, writable: bool) -> int:
        """A detached mount of `source`, in which what its owner has belongs to root inside."""
        with self._lock:
            self._stream.send(bytes([writable]) + os.fsencode(source))
            answer, trees, _, _ = socket.recv_fds(self._stream, 16, 1)
        if not trees:
            raise OSError(int(answer), os.strerror(int(answer)), source)
        os.set_inheritable(trees[0], False)
        return trees[0]


def serve_mounts(stream: socket.socket) -> None:
    """Answer the worker's requests for id-mapped mounts, until it has exited."""
    namespaces: dict[tuple[int, int], int] = {}
    while request := stream.recv(8192):
        try:
            with linux.descriptor(linux.clone_tree(os.fsdecode(request[1:]))) as tree:
                status = os.fstat(tree)
                owner = status.st_uid, status.st_gid
                if owner not in namespaces:
                    namespaces[owner] = _namespace_for(*owner)
                linux.restrict_tree(tree, writable=bool(request[0]), ids_of=namespaces[owner])
                socket.send_fds(stream, [b"0"], [tree])
        except OSError as error:
            stream.send(str(error.errno).encode())


def _namespace_for(uid: int, gid: int) -> int:
    uids, gids = ([(owner, ROOTS_RANGE, 1 if owner else CONTAINER_IDS)] for owner in (uid, gid))
    return new_namespace(uids, gids)
