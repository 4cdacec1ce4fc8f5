"""Taking secrets out of whole records."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from hutch.core.scrubbing import Scrubber

T = TypeVar("T")


def scrubbed(value: T, new_scrubber: Callable[[], Scrubber]) -> T:
    scrubber = new_scrubber()

    def clean(part: Any) -> Any:
        match part:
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
