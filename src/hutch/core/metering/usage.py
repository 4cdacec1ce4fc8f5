"""A response's usage report, in the units that prices are listed in."""

from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hutch.core.metering.events import Json, dig
from hutch.core.prices import Counts, vendor_named

if TYPE_CHECKING:
    from genai_prices.types import Provider

_MAX_COUNT = 1 << 40
_MAX_DEPTH = 5
_MAX_KEYS = 256


def count(usage: Json, *path: str) -> int:
    return min(max(0, int(dig(usage, int, *path))), _MAX_COUNT)


def merge(totals: Json, report: Json, depth: int = 0) -> None:
    """Counts are running totals, and a later report may leave out those that have not changed."""
    for key, value in report.items():
        if value is None or (len(totals) >= _MAX_KEYS and key not in totals):
            continue
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            totals[key] = dig(totals, dict, key)
            merge(totals[key], value, depth + 1)
        elif isinstance(value, int):
            totals[key] = max(count(totals, key), count(report, key))
        elif value:
            totals[key] = value


def extract(usage: Json, flavor: str, vendor: "Provider", origin: str) -> Counts:
    """Read it as `vendor` means this API, or else as `origin` does, whose API it is."""
    home = vendor_named(origin)
    extractor = next(
        each
        for provider, wanted in ((vendor, flavor), (home, flavor), (home, "default"))
        for each in provider.extractors or ()
        if each.api_flavor == wanted and isinstance(each.root, str)
    )
    # The library rejects a report that lacks a total, as a cut stream's does.
    totals = {m.path: count(usage, m.path) for m in extractor.mappings if isinstance(m.path, str)}
    counts: Counts = defaultdict(int)
    for report in (usage | totals, totals):
        with suppress(ValueError, TypeError, AttributeError, OverflowError):
            found: dict[str, Any] = vars(extractor.extract({extractor.root: report})[1])
            counts.update({unit: min(int(n), _MAX_COUNT) for unit, n in found.items()})
            break
    cached = counts["cache_read_tokens"] + counts["cache_write_tokens"]
    counts["input_tokens"] = max(counts["input_tokens"], cached)
    return counts
