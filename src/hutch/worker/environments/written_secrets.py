"""Recognising a secret that a step wrote to a file, after its source has given a new value.

The metadata says only where the value is. A new worker reads it back from the layers.
"""

import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from hutch.core.record_format import LARGEST_FILE
from hutch.core.scrubbing import MIN_DISTINCT_BYTES, distinct_finder
from hutch.core.text import path_text
from hutch.errors import Damaged
from hutch.worker.environments.included_secrets import LIBRARY_FOLDERS
from hutch.worker.environments.journal import SecretPlace
from hutch.worker.layers.store import LayerStore
from hutch.worker.layers.view import View

_CHUNK = 4 << 20
_LARGEST_SEARCHED_FOR_FORMS = 1 << 20
"""Each part and encoding costs a pass over the file."""


def places_in(
    view: View, paths: Iterable[str], secrets: Collection[bytes], left_out: Collection[str]
) -> Iterator[tuple[SecretPlace, bytes]]:
    """Where these files hold a secret, and in which form. `left_out` are known to hold one."""
    finder = distinct_finder(secrets)
    for path in paths if finder else ():
        is_known = bool(left_out) and path_text(path) in left_out
        if not (is_known or LIBRARY_FOLDERS.isdisjoint(path.split("/"))):
            continue
        starts, end = dict[bytes, int](), 0
        for chunk, data in finder.windows(_chunks(view, path, is_whole=is_known)):
            end += len(chunk)
            forms = {each for each in secrets if len(each) >= MIN_DISTINCT_BYTES and each in data}
            if (is_known or end <= _LARGEST_SEARCHED_FOR_FORMS) and finder.is_in(data):
                forms |= finder.forms_in(data)
            for form in forms:
                starts.setdefault(form, end - len(data) + data.find(form))
        for form, start in sorted(starts.items()):
            name = os.fsencode(path)
            yield SecretPlace(name, start, len(form), _digest(name, form)), form


def values_at(
    places: Iterable[SecretPlace], store: LayerStore, layers: Iterable[str]
) -> set[bytes]:
    """Any layer may have the file, since layers are merged. A value that none has is gone."""
    missing, values, seen = list(places), set[bytes](), set[str]()
    for layer in layers:
        if layer not in seen:
            seen.add(layer)
            view = store.view((layer,))
            for place in missing:
                value = _read(view, os.fsdecode(place.path), place.start, place.length)
                if _digest(place.path, value) == place.digest:
                    values.add(value)
            missing = [
                it for it in missing if all(_digest(it.path, each) != it.digest for each in values)
            ]
            if not missing:
                break
    return values


def _chunks(view: View, path: str, *, is_whole: bool) -> Iterator[bytes]:
    """A sparse file can have any size, so only one that git has read whole is read whole again."""
    start, length = 0, min(_CHUNK, LARGEST_FILE)
    while (is_whole or start < LARGEST_FILE) and (chunk := _read(view, path, start, length)):
        yield chunk
        start += length


def _read(view: View, path: str, start: int, length: int) -> bytes:
    found = view.find(path)
    if found and stat.S_ISLNK(found.status.st_mode):
        return os.fsencode(os.readlink(found.source))[start : start + length]
    if not (found and stat.S_ISREG(found.status.st_mode)):
        return b""
    with suppress(Damaged), found.open() as file:  # A worker must start, so that fsck can run.
        file.seek(start)
        return file.read(min(length, found.status.st_size))
    return b""


def _digest(path: bytes, value: bytes) -> bytes:
    return hashlib.sha256(path + b"\0" + value).digest()
