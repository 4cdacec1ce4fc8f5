"""Git's rules for what is ignored, and for the attributes of a file.

Git itself can apply them only to a mounted work tree, and a step's layer is never mounted here.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeVar

from hutch.core.patterns import expression

T = TypeVar("T")

Read = Callable[[bytes], bytes]
"""The contents of a file in the workspace; empty if there is none."""

Attributes = dict[bytes, bytes | bool | None]
Settings = list[tuple[bytes, bytes | bool | None]]

IGNORE_FILE, ATTRIBUTES_FILE, EXCLUDE_FILE = b".gitignore", b".gitattributes", b".git/info/exclude"
LOCAL_ATTRIBUTES_FILE = b".git/info/attributes"

_MOST_FILES = 4096
_ATTRIBUTE_LINE = re.compile(rb'\s*(?:"((?:\\.|[^"\\])*)"|(\S+))(.*)', re.DOTALL)
_LONGEST_ATTRIBUTE_LINE = 2047  # Git skips longer ones. Ignore files have no such limit.
_BINARY: Settings = [(b"diff", False), (b"merge", False), (b"text", False)]
# Names that some file system treats as .git: any case, NTFS's short names and streams, and the code
# points that HFS+ ignores.
_DOT_GIT = re.compile(rb"(?:\A|[/\\])(?:\.git|git~1)[. ]*(?:[:/\\]|\Z)", re.IGNORECASE)
_DOT_GITMODULES = re.compile(
    rb"(?:\A|[/\\])(?:\.gitmodules|gitmod~[1-4]|gi7eba~[1-9])[. ]*(?:[:/]|\Z)", re.IGNORECASE
)
_HFS_IGNORED = re.compile(rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf")


def is_reserved(path: bytes, *, is_link: bool = False) -> bool:
    """Whether git refuses to check a path out, because it would reach git's own files."""
    path = _HFS_IGNORED.sub(b"", path)
    return bool(_DOT_GIT.search(path) or (is_link and _DOT_GITMODULES.search(path)))


class IgnoreFile:
    def __init__(self, text: bytes) -> None:
        self.lines = [
            kept for line in _lines(text) if line[:1] != b"#" and (kept := _trimmed(line))
        ]
        # The last line that matches decides, so it is tried first.
        ordered = self.lines[::-1]
        self._ignores = [not line.startswith(b"!") for line in ordered]
        self._folders = _first_of([line.removesuffix(b"/") for line in ordered])
        self._files = _first_of([b"" if line.endswith(b"/") else line for line in ordered])

    def match(self, path: bytes, is_folder: bool) -> bool | None:
        """Whether this file ignores a path; None if no line matches."""
        found = (self._folders if is_folder else self._files).fullmatch(path + b"/")
        return self._ignores[found.lastindex - 1] if found and found.lastindex else None

    def ignores_all_of(self, previous: "IgnoreFile") -> bool:
        """Whether this is sure to ignore whatever a previous version did."""
        remaining = previous.lines[::-1]
        for line in self.lines:
            if remaining and line == remaining[-1]:
                remaining.pop()
            elif line.startswith(b"!"):
                return False
        return not remaining


ignore_file = lru_cache(maxsize=256)(IgnoreFile)


class _RuleFiles(dict[bytes, T]):
    """Each is read at its first use. An `lru_cache` takes too long to make for every step."""

    def __init__(self, read: Read, parse: Callable[[bytes], T]) -> None:
        self._read, self._parse = read, parse

    def __missing__(self, path: bytes) -> T:
        if len(self) >= _MOST_FILES:
            self.clear()
        parsed = self[path] = self._parse(self._read(path))
        return parsed


class Ignores:
    def __init__(self, read: Read) -> None:
        self._files = _RuleFiles(read, ignore_file)
        self._folders: dict[bytes, bool] = {b"": False}

    def covers(self, path: bytes, *, is_folder: bool = False) -> bool:
        folder = path if is_folder else path.rpartition(b"/")[0]
        if folder not in self._folders:
            ignored = False
            for prefix in _prefixes(folder + b"/"):
                if (each := prefix[:-1]) not in self._folders:
                    self._folders[each] = ignored or self._matches(each, True)
                ignored = self._folders[each]
        return self._folders[folder] or (not is_folder and self._matches(path, False))

    def _matches(self, path: bytes, is_folder: bool) -> bool:
        for prefix in reversed(list(_prefixes(path))):
            ignored = self._files[prefix + IGNORE_FILE].match(path[len(prefix) :], is_folder)
            if ignored is not None:
                return ignored
        return bool(self._files[EXCLUDE_FILE].match(path, is_folder))


class AttributesFile:
    def __init__(self, text: bytes) -> None:
        self.macros: dict[bytes, Settings] = {}
        self.rules: list[tuple[re.Pattern[bytes], Settings]] = []
        for line in _lines(text):
            if len(line) > _LONGEST_ATTRIBUTE_LINE:
                continue
            if not (parts := _ATTRIBUTE_LINE.match(line)) or line.lstrip().startswith(b"#"):
                continue
            glob = parts[2] or _unquoted(parts[1])
            settings = [_setting(word) for word in parts[3].split()]
            if glob.startswith(b"[attr]"):
                self.macros[glob.removeprefix(b"[attr]")] = settings
            elif not glob.startswith(b"!") and not glob.endswith(b"/"):
                self.rules.append((re.compile(expression(glob)), settings))


_attributes_file = lru_cache(maxsize=256)(AttributesFile)


class AttributeRules:
    def __init__(self, read: Read) -> None:
        self._files = _RuleFiles(read, _attributes_file)

    def of(self, path: bytes) -> Attributes:
        pending: Settings = []
        files = [(prefix, self._files[prefix + ATTRIBUTES_FILE]) for prefix in _prefixes(path)]
        for prefix, file in (*files, (b"", local := self._files[LOCAL_ATTRIBUTES_FILE])):
            for pattern, settings in file.rules:
                if pattern.fullmatch(path[len(prefix) :] + b"/"):
                    pending += settings
        found: Attributes = {}
        macros = {b"binary": _BINARY} | files[0][1].macros | local.macros
        while pending:
            name, value = pending.pop()
            if name not in found:
                found[name] = value
                pending += macros.get(name, []) if value is True else []
        return found


def _prefixes(path: bytes) -> Iterator[bytes]:
    """The folders around a path, from the top, each with its slash."""
    end = 0
    yield b""
    while end := path.find(b"/", end) + 1:
        yield path[:end]


def _lines(text: bytes) -> Iterator[bytes]:
    for line in text.removeprefix(codecs.BOM_UTF8).split(b"\n"):
        yield line.removesuffix(b"\r")


def _trimmed(line: bytes) -> bytes:
    """Without the spaces at its end, but for one that a backslash quotes."""
    kept = line.rstrip(b" ")
    backslashes = len(kept) - len(kept.rstrip(b"\\"))
    return line[: len(kept) + backslashes % 2]


def _first_of(lines: list[bytes]) -> re.Pattern[bytes]:
    globs = (line.removeprefix(b"!") for line in lines)
    return re.compile(b"|".join(expression(glob) + b"()" if glob else b"(?!)()" for glob in globs))


def _unquoted(text: bytes) -> bytes:
    def character(escape: re.Match[bytes]) -> bytes:
        if len(code := escape[1]) == 3:
            return bytes([int(code, 8)])
        return code.translate(bytes.maketrans(b"abfnrtv", b"\a\b\f\n\r\t\v"))

    return re.sub(rb"\\([0-3][0-7]{2}|.)", character, text)


def _setting(word: bytes) -> tuple[bytes, bytes | bool | None]:
    name, equals, value = word.partition(b"=")
    if name[:1] in (b"-", b"!"):
        return name[1:], False if name[:1] == b"-" else None
    return name, value if equals else True
