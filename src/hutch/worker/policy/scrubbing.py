"""Removing an environment's secrets from output, text and whole records."""

from enum import Enum
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from hutch.core.records import FileChange
from hutch.core.scrubbing import Scrubber, scrub_text
from hutch.worker.policy.model_credentials import ModelCredentials
from hutch.worker.policy.secrets import Secrets

T = TypeVar("T")

_MIN_KEY_LENGTH = 12
"""Local model servers accept words such as `none` as a key, which are not worth hiding."""


class SecretScrubber:
    """Each call uses the secrets and model keys that the environment has at that moment."""

    def __init__(self, secrets: Secrets, credentials: ModelCredentials) -> None:
        self._secrets = secrets
        self._credentials = credentials

    def secrets(self) -> list[bytes]:
        """Every byte string that must not be recorded."""
        all_keys = (each.key for each in self._credentials.active)
        keys = (key for key in all_keys if key and len(key) >= _MIN_KEY_LENGTH)
        values = [each.encode() for each in (*self._secrets.values.values(), *keys) if each]
        # `echo $NAME` without quotes prints a value's tabs and newlines as single spaces.
        echoed = (b" ".join(words) for each in values if len(words := each.split()) > 1)
        return list(dict.fromkeys([*values, *echoed]))

    def stream(self) -> Scrubber:
        """A scrubber for one stream that arrives in chunks."""
        return Scrubber(self.secrets())

    def text(self, text: str) -> str:
        return scrub_text(text, secrets) if (secrets := self.secrets()) else text

    def record(self, value: T) -> T:
        """Scrub every string in a structure of lists, tuples, dicts and structs."""
        return _scrub_structure(value, self.stream()) if self.secrets() else value


def _scrub_structure(value: T, scrubber: Scrubber) -> T:
    def clean(part: Any) -> Any:
        match part:
            case Enum():
                return part
            case FileChange():  # Masking part of its `change` would make the record undecodable.
                return replace(part, path=clean(part.path))
            case bytes():
                return scrubber.feed(part) + scrubber.flush()
            case str():
                return clean(part.encode(errors="replace")).decode(errors="replace")
            case list() | tuple():
                return type(part)(map(clean, part))
            case dict():
                return {key: clean(each) for key, each in part.items()}
            case Struct():
                return replace(part, **clean(asdict(part)))
        return part

    return cast(T, clean(value))
