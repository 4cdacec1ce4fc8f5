"""Removing an environment's secrets from output and from the free text of records."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from hutch.core.records import FileChange, Step, StepKind
from hutch.core.scrubbing import MASK, Scrubber, distinct_finder, finder_of
from hutch.worker.policy.model_credentials import ModelCredentials
from hutch.worker.policy.secrets import Secrets

T = TypeVar("T")

_MIN_KEY_LENGTH = 12
"""Local model servers accept words such as `none` as a key, which are not worth hiding."""
_MIN_CUT_BYTES = 6
_GENERATED_COMMANDS = (StepKind.FORK, StepKind.REWIND, StepKind.PULL)

_FREE_TEXT = {
    *("arguments", "checks", "command", "env", "explanation", "install", "instructions", "notes"),
    *("output", "prompt", "reason", "reply", "setup", "sql", "text", "title", "variables"),
    *("quote", "script"),
}
"""The fields, of records and of the config, that hold any text at all."""
_STRUCTURED = {
    *("actor", "base_commit", "bounds", "budget", "change", "commit", "database", "files"),
    *("image", "image_name", "kind", "limits", "mode", "omitted", "parent", "provider", "runner"),
    *("side", "workdir"),
}
"""The fields that programs read, and that nothing inside chooses. All others are names."""
_MAPS = ("checks", "databases", "env", "secrets", "services", "variables")
"""The fields whose keys are the user's names, and not fields."""


class SecretScrubber:
    """Each call uses the secrets and model keys that the environment has at that moment."""

    def __init__(
        self, secrets: Secrets, credentials: ModelCredentials, more: Sequence[str] = ()
    ) -> None:
        self._secrets = secrets
        self._credentials = credentials
        self._more = more

    def including(self, values: Iterable[str]) -> "SecretScrubber":
        return SecretScrubber(self._secrets, self._credentials, (*self._more, *values))

    def secrets(self) -> tuple[bytes, ...]:
        """The values that must not be recorded."""
        if not (
            self._secrets.values or self._secrets.earlier or self._credentials.active or self._more
        ):
            return ()
        all_keys = (each.key for each in self._credentials.active)
        keys = (key for key in all_keys if key and len(key) >= _MIN_KEY_LENGTH)
        values = (*self._secrets.values.values(), *keys, *self._more)
        encoded = (each.encode(errors="replace") for each in values if each)
        return tuple(dict.fromkeys((*encoded, *self._secrets.earlier)))

    def stream(self) -> Scrubber:
        """A scrubber for one stream that arrives in chunks."""
        return Scrubber(self.secrets())

    def text(self, text: str) -> str:
        return finder_of(self.secrets()).scrub_text(text)

    def name(self, text: str) -> str:
        """For a path or a host, which a very short value must not damage."""
        return distinct_finder(self.secrets()).scrub_text(text)

    def title(self, text: str) -> str:
        """A title that was made by shortening a prompt can end in the middle of a secret."""
        text = self.text(text)
        if text.endswith("…"):
            stream = self.stream()
            start = stream.feed(text[:-1].encode(errors="replace"))
            if len(stream.flush()) >= _MIN_CUT_BYTES:
                return (start + MASK).decode(errors="replace") + "…"
        return text

    def step(self, step: Step) -> Step:
        clean = self.record(step)
        if step.kind in _GENERATED_COMMANDS:
            clean.command = step.command
        return clean

    def record(self, value: T) -> T:
        """Scrub text, or the free text and the names in a structure."""
        secrets = self.secrets()
        return cast(T, _Structure(secrets).clean(value, is_free=True)) if secrets else value


class _Structure:
    def __init__(self, secrets: tuple[bytes, ...]) -> None:
        self._free, self._names = finder_of(secrets), distinct_finder(secrets)

    def clean(self, part: Any, *, is_free: bool) -> Any:
        finder = self._free if is_free else self._names
        match part:
            case Enum():
                return part
            case bytes():
                return finder.scrub(part)
            case str():
                return finder.scrub_text(part)
            case [FileChange(), *_] if not self._is_in_names(each.path for each in part):
                return part
            case list() | tuple():
                return type(part)(self.clean(each, is_free=is_free) for each in part)
            case dict():
                return {key: self._field(key, each, is_free) for key, each in part.items()}
            case Struct():
                return replace(part, **self.clean(asdict(part), is_free=False))
        return part

    def _field(self, name: str, value: Any, is_free: bool) -> Any:
        if not value or name in _STRUCTURED:
            return value
        is_free = is_free or name in _FREE_TEXT
        if name == "argv":
            return self._arguments(value)
        if name == "features" and isinstance(value, dict):  # Each has a table of options.
            return {key: self._field("env", each, True) for key, each in value.items()}
        if name in _MAPS and isinstance(value, dict):
            return {key: self.clean(each, is_free=is_free) for key, each in value.items()}
        return self.clean(value, is_free=is_free)

    def _arguments(self, argv: list[str]) -> list[str]:
        """Looked at together, since a shell splits a secret that has spaces into several."""
        return self._free.scrub_text("\0".join(argv)).split("\0")

    def _is_in_names(self, names: Iterable[str]) -> bool:
        return self._names.is_in("\0".join(names).encode(errors="replace"))
