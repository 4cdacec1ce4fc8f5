"""The files and variables that compose files read, and which of them are the user's own.

An agent's merged edit can name any file or variable. So whatever the repository does not hold is
noted for `hutch trust`, and a credential from there becomes a secret, which is only named.
"""

import hashlib
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from hutch.client.config.compose import dotenv, nodes
from hutch.client.config.compose.interpolation import Required, interpolate
from hutch.client.config.compose.nodes import SECRET_MARK, Map, Place, Seq, Text
from hutch.client.config.documents import Document, document_of, read_document
from hutch.client.git.command import run_git
from hutch.core.config import Files
from hutch.core.credentials import credentials_in, has_credentials_name, is_credential
from hutch.core.patterns import Patterns
from hutch.errors import ConfigError, Error

MARKED = re.compile(f"{SECRET_MARK}(\\w+){SECRET_MARK}")

_WITH_VARIABLES = ("environment", "args")
_MOST_FILES = 200
_MOST_CHARACTERS = 4 << 20


class Value(NamedTuple):
    text: str
    variables: frozenset[str] = frozenset()
    """The variables of the user's shell that went into it."""
    files: frozenset[Path] = frozenset()
    """The user's own files that went into it."""
    unmasked: frozenset[str] = frozenset()
    """The user's credentials that went into it, and are too plain to be secrets."""


Variables = Mapping[str, Value]


class Inputs:
    """With no `root` there is no repository: a program names the files, and vouches for them."""

    def __init__(self, root: Path | None, files: Files) -> None:
        self.root = root and Path(os.path.realpath(root))
        self.files: dict[Path, None] = {}
        """All that were looked for, as they were named."""
        self.private_files: set[Path] = set()
        self.local_variables: set[str] = set()
        self.unmasked: set[str] = set()
        self.unset: dict[str, None] = {}
        self.unknown_keys: dict[str, None] = {}
        self._secrets: dict[str, tuple[str, str]] = {}
        """The reference and the value of each."""
        self._unreadable: dict[str, Place] = {}
        self._referred_to: set[str] = set()
        self._hidden, self._included = Patterns(files.hidden), Patterns(files.include)
        self._yaml: dict[Path, list[Map]] = {}
        self._answers: dict[tuple[str, ...], bytes | None] = {}
        self._characters = 0

    def relative(self, path: Path) -> str | None:
        """The path in the repository, after links. None if it is elsewhere."""
        real = Path(os.path.realpath(path))
        if self.root is None or not real.is_relative_to(self.root):
            return None
        return None if ".git" in (inside := real.relative_to(self.root)).parts else str(inside)

    def name_of(self, path: Path) -> str:
        return self.relative(path) or os.path.realpath(path)

    def is_in_workspace(self, path: Path) -> bool:
        """Whether an environment gets this file."""
        if (name := self.relative(path)) is None or self._hidden.matches(name):
            return False
        return self._included.matches(name) or self._git("cat-file", "-e", f":0:{name}") is not None

    def document(self, path: Path, named_at: Place | None) -> Document:
        self.files[path] = None
        name = self.name_of(path)
        if not os.path.exists(path):
            sample = next(_samples_of(path), None)
            hint = f"Copy {sample.name} to it." if sample else "Make it, or correct its name."
            message = f"there is no file {name}"
            raise named_at.error(message, hint) if named_at else ConfigError(message, hint=hint)
        if len(self.files) > _MOST_FILES:
            raise ConfigError(f"{name}: the compose files name more than {_MOST_FILES} files")
        document = read_document(path, name)
        self.spend(len(document.text), named_at or Place(name, 1))
        return document

    def yaml(self, path: Path, named_at: Place | None) -> list[Map]:
        if path not in self._yaml:
            document = self.document(path, named_at)
            # Parsing takes far longer than anything else that is counted.
            self.spend(3 * len(document.text), named_at or Place(document.name, 1))
            if is_private := self._is_private_yaml(path):
                self.private_files.add(path)
            self._yaml[path] = nodes.load(document, is_private=is_private)
        return self._yaml[path]

    def spend(self, characters: int, place: Place) -> None:
        self._characters += characters
        if self._characters > _MOST_CHARACTERS:
            raise place.error(
                "the compose files grow too large here, with all that they repeat and refer to",
                "Name fewer files, or repeat less.",
            )

    def shell(self) -> Variables:
        return _Shell(self)

    def env_file(
        self, path: Path, named_at: Place | None, known: Variables, *, raw: bool = False
    ) -> dict[str, Value]:
        """A file's variables. Its values can refer to `known`, and then to its earlier lines."""
        if str(path) == os.devnull:
            return {}
        document = self.document(path, named_at)
        is_private = self._is_private_text(path, document.text)
        # A raw file's credential can be a secret too, if `dotenv://` reads the same value there.
        alone: dict[str, str] = {}
        with suppress(ConfigError) if raw else nullcontext():
            alone = dotenv.values_in(document) if is_private else {}
        public = self._committed_lines(path) if is_private else set()
        values: dict[str, Value] = {}
        scope = layered(known, values)
        for name, template, place in dotenv.assignments(document, raw=raw):
            if template is None:
                values |= {name: known[name]} if name in known else {}
                continue
            value = self._evaluate(Text(template, place, is_private=is_private), scope, {})
            if is_private:
                value = value._replace(files=value.files | {path})
                own = MARKED.sub("", value.text)
                if (name, template) not in public and is_credential(name, own):
                    value = value._replace(text=self._from_file(name, value, path, place, alone))
                elif (name, template) not in public and has_credentials_name(name, own):
                    named = f"{name} of {self.name_of(path)}"
                    value = value._replace(unmasked=value.unmasked | {named})
            values[name] = value
        return values

    def interpolated(self, node: Any, variables: Variables, keys: tuple[str, ...] = ()) -> Any:
        if node is None:
            return None
        if _has_private_credential(node, keys):
            raise node.place.error(
                "this looks like a credential, which would go into the records",
                "Move it to `.env`, and write `${NAME}` here.",
            )
        if isinstance(node, Map):
            self.spend(len(node) + 1, node.place)
            kept = (key for key in node if not _is_extension(key, keys))
            entries = ((it, self.interpolated(node[it], variables, (*keys, it))) for it in kept)
            return Map(node.place, entries, node.replaced)
        if isinstance(node, Seq):
            self.spend(1, node.place)
            return Seq(node.place, (self.interpolated(each, variables, keys) for each in node))
        return self.use(self._evaluate(node, variables, self.unset), node)

    def use(self, value: Value, at: Text) -> Text:
        """Notes where a value came from, now that it has a part in the result."""
        self.spend(len(value.text) + 1, at.place)
        self.local_variables |= value.variables
        self.private_files |= value.files
        self.unmasked |= value.unmasked
        is_private = bool(at.is_private or value.variables or value.files)
        return Text(value.text, at.place, at.written, is_private)

    def secret(self, name: str, reference: str, value: str = "") -> str:
        """What stands for a secret in text."""
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        if self._secrets.get(name, (reference,))[0] != reference:
            name += "_" + hashlib.sha256(os.fsencode(reference)).hexdigest()[:8]
        self._secrets[name] = reference, value
        return f"{SECRET_MARK}{name}{SECRET_MARK}"

    def secrets_named(self, names: set[str]) -> dict[str, dict[str, str]]:
        """The config's `secrets`: those that the names stand for, and those that builds get."""
        used = (name for name in self._secrets if name in names or name in self._referred_to)
        return {name: {"from": self.reference_of(name)} for name in used}

    def reference_of(self, secret: str) -> str:
        if place := self._unreadable.get(secret):
            raise place.error(
                "this credential cannot be kept out of the records, "
                "since the file is `raw` or the value depends on variables from elsewhere",
                "Give the credential a line of its own, and refer to that as `${NAME}`.",
            )
        self._referred_to.add(secret)
        return self._secrets[secret][0]

    @contextmanager
    def unnoted(self) -> Iterator[None]:
        """For values that are only compared, and have no part in the result."""
        noted = set(self.local_variables), dict(self.unset), dict(self.unknown_keys)
        private, unmasked = set(self.private_files), set(self.unmasked)
        try:
            yield
        finally:
            self.local_variables, self.unset, self.unknown_keys = noted
            self.unmasked = unmasked
            self.private_files = private | (self.private_files & self._yaml.keys())

    def _from_file(
        self, name: str, value: Value, path: Path, place: Place, alone: Mapping[str, str]
    ) -> str:
        whole = MARKED.sub(lambda found: self._secrets[found[1]][1], value.text)
        reference = f"dotenv://{self.name_of(path)}#{name}"
        if alone.get(name) == whole:
            return self.secret(f"DOTENV_{name}", reference, whole)
        # It may never be used, or a later line may set it again.
        mark = self.secret(f"UNREADABLE_{name}", f"{reference} {place.line}", whole)
        self._unreadable[mark.strip(SECRET_MARK)] = place._replace(key=name)
        return mark

    def _evaluate(self, template: Text, variables: Variables, unset: dict[str, None]) -> Value:
        used: list[Value] = []

        def lookup(name: str) -> str | None:
            if (value := variables.get(name)) is None:
                return None
            used.append(value)
            return value.text

        try:
            text = interpolate(template, lookup, unset.setdefault)
        except Error as error:
            is_quoted = template.is_private and isinstance(error, Required)
            message = error.message.partition(":")[0] if is_quoted else error.message
            raise template.place.error(message, error.hint) from None
        self.spend(len(text), template.place)
        names = frozenset(name for each in used for name in each.variables)
        files = frozenset(file for each in used for file in each.files)
        return Value(text, names, files, frozenset(it for each in used for it in each.unmasked))

    def _is_private_yaml(self, path: Path) -> bool:
        if self.root is None:
            return False
        if (name := self.relative(path)) is None or self._hidden.matches(name):
            return True
        asked = run_git("check-ignore", "-q", "--", f"./{name}", folder=self.root, check=False)
        return asked.returncode != 1

    def _is_private_text(self, path: Path, text: str) -> bool:
        """People also put credentials in a file that git tracks, or have git decrypt it."""
        if self.root is None:
            return False
        if (name := self.relative(path)) is None or self._hidden.matches(name):
            return True
        staged = self._git("cat-file", "blob", f":0:{name}")
        return staged is None or staged.decode("utf-8-sig", "replace").split() != text.split()

    def _committed_lines(self, path: Path) -> set[tuple[str, str | None]]:
        """A default that was copied from the repository's own sample is no credential."""
        found: set[tuple[str, str | None]] = set()
        for name in filter(None, map(self.relative, (path, *_samples_of(path)))):
            if not self._hidden.matches(name) and (
                data := self._git("cat-file", "blob", f":0:{name}")
            ):
                with suppress(Error):
                    found.update(it[:2] for it in dotenv.assignments(document_of(name, data)))
        return found

    def _git(self, *arguments: str) -> bytes | None:
        if arguments not in self._answers:
            if len(self._answers) > 5 * _MOST_FILES:
                raise ConfigError("the compose files name too many files", hint="Mount a folder.")
            done = run_git(*arguments, folder=self.root or ".", check=False)
            self._answers[arguments] = None if done.returncode else done.stdout
        return self._answers[arguments]


class _Shell(dict[str, Value]):
    """The user's variables. Few are asked for, so each is examined only then."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def __contains__(self, name: object) -> bool:
        return name in os.environ

    def __missing__(self, name: str) -> Value:
        text = os.environ[name]
        if self._inputs.root is None:
            return Value(text)
        unmasked: frozenset[str] = frozenset()
        if is_credential(name, text):
            text = self._inputs.secret(f"LOCAL_{name}", f"env://{name}", text)
        elif has_credentials_name(name, text):
            unmasked = frozenset([f"${name}"])
        return self.setdefault(name, Value(text, frozenset([name]), unmasked=unmasked))


def with_references(text: str) -> str:
    """With `${NAME}` for each secret, which the worker replaces."""
    return MARKED.sub(r"${\1}", text).replace(SECRET_MARK, "")


def layered(*scopes: Variables) -> Variables:
    """The first that has a name gives its value."""
    return ChainMap(*scopes)  # type: ignore[arg-type]  # It is never written to.


def _samples_of(path: Path) -> Iterator[Path]:
    for word in ("example", "sample", "template", "dist", "defaults"):
        for name in (f"{path.name}.{word}", f"{path.name}-{word}", f"{word}{path.name}"):
            if os.path.isfile(sample := path.parent / name):
                yield sample


def _has_private_credential(node: Any, keys: tuple[str, ...]) -> bool:
    """Whether a variable, a command or a config in one of the user's files has one written out."""
    parts = node if isinstance(node, Seq) else [node]
    own = [each for each in parts if isinstance(each, Text) and each.is_private]
    if not (own and keys):
        return False
    text = re.sub(r"\$\{?\w+", "", " ".join(own))
    if keys[-1] in ("command", "entrypoint", "test", "content"):
        return bool(credentials_in("settings", re.sub(r"--([\w-]+)\s+(?!-)", r"\n\1=", text)))
    if isinstance(node, Text) and keys[-1] in _WITH_VARIABLES:
        return is_credential(*text.partition("=")[::2])
    return len(keys) > 1 and keys[-2] in _WITH_VARIABLES and is_credential(keys[-1], text)


def _is_extension(key: str, above: tuple[str, ...]) -> bool:
    """In some mappings, a key that starts with `x-` is a name of the project's."""
    has_names = above and above[-1] in (*_WITH_VARIABLES, "depends_on", "networks")
    return key.startswith("x-") and key != "x-default" and not has_names
