"""What a model's tokens cost."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from hutch.core.config import Model
from hutch.core.providers import without_region
from hutch.errors import Refused

if TYPE_CHECKING:  # `genai_prices` is slow to import, so that waits until a price is needed.
    from genai_prices.types import ModelInfo, Provider

Counts = dict[str, int]
"""In the units of `genai_prices`. `input_tokens` includes what was cached."""

Options = Mapping[str, str]
"""What changes a call's price, such as `{"service_tier": "priority"}`."""

IMAGE_TOKENS = 1600
_SEARCHES = ("web_searches", "storage_searches")


def estimated_tokens(characters: int) -> int:
    """Errs on the high side, as a budget should: prose has about four characters a token."""
    return -(-characters // 3)


def vendor_at(url: str) -> "Provider | None":
    from genai_prices.data_snapshot import get_snapshot

    # `find_provider` would keep every URL that it is asked about.
    url = without_region(url)
    return next(
        (each for each in get_snapshot().providers if re.match(each.api_pattern, url)), None
    )


def vendor_named(provider: str) -> "Provider":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().find_provider(None, "google" if provider == "gemini" else provider, None)


class Price:
    """The price that the user configured for a model, or else its vendor's list price.

    The vendor is the one at `url`, or failing that `provider`. It is never inferred from the
    model's name, since an API gateway may serve any vendor's model at any price.
    """

    def __init__(self, name: str, provider: str, url: str, configured: Model) -> None:
        from genai_prices.data_snapshot import get_snapshot

        self.name = name
        self.vendor = vendor_at(url) or vendor_named(provider)
        self._source = provider, url, configured
        self._configured: tuple[float, float] | None = None
        prices = configured.input_price, configured.output_price
        if configured.name in (None, name) and prices[0] is not None and prices[1] is not None:
            self._configured = prices[0], prices[1]
        self._vendors = get_snapshot().providers
        self._listed = self.vendor.find_model(name, all_providers=self._vendors)

    @property
    def context_tokens(self) -> int | None:
        return self._listed.context_window if self._listed else None

    def for_model(self, name: str) -> "Price":
        """The price of another model at the same address."""
        return Price(name, *self._source)

    def as_served(self, name: str) -> "Price":
        """The price when the response names its model, which an alias or a router may change."""
        if not name or name == self.name or self._configured:
            return self
        served = self.for_model(name)
        return served if served.is_known() else self

    def is_known(self, *, with_output: bool = True) -> bool:
        """A listed model may have no price for tokens, which does not make them free."""
        if self._configured or not self._listed:
            return bool(self._configured)
        rates = self._listed.get_prices(datetime.now(UTC))
        return self.name.endswith(":free") or (
            rates.input_mtok is not None and (rates.output_mtok is not None or not with_output)
        )

    def require(self, surcharges: Options | None = None, *, with_output: bool = True) -> None:
        if not self.is_known(with_output=with_output):
            raise self._unknown("")
        variants = (self._listed and self._listed.price_variants) or []
        for key, value in (surcharges or {}).items():
            if not (self._configured or any(each.when.get(key) == value for each in variants)):
                raise self._unknown(f" with {key} {value!r}")

    def of(self, counts: Counts, options: Options) -> float | None:
        """In US dollars."""
        if not self.is_known(with_output=False):
            return None
        fees = sum(counts[unit] * self._search_fee(unit) for unit in _SEARCHES if counts.get(unit))
        tokens_in, tokens_out = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
        if self._configured:
            return fees + (tokens_in * self._configured[0] + tokens_out * self._configured[1]) / 1e6
        from genai_prices import Usage

        assert self._listed
        rates = self._listed.get_prices(datetime.now(UTC), options)
        with suppress(ValueError):  # The parts of a count add up to more than the whole.
            usage = Usage(**{unit: n for unit, n in counts.items() if unit not in _SEARCHES})
            return fees + float(rates.calc_price(usage)["total_price"])
        usage = Usage(input_tokens=tokens_in, output_tokens=tokens_out)
        return fees + float(rates.calc_price(usage)["total_price"])

    def _search_fee(self, unit: str) -> float:
        """If none is listed for this model, the highest of its vendor, or else of any."""
        own: list[ModelInfo] = [self._listed] if self._listed else []
        every = (model for vendor in self._vendors for model in vendor.models)
        now = datetime.now(UTC)
        for models in (own, self.vendor.models, every):
            listed = (getattr(model.get_prices(now), f"{unit}_kcount") for model in models)
            if fees := [float(getattr(fee, "base", fee)) for fee in listed if fee is not None]:
                return max(fees) / 1000
        raise AssertionError(f"no vendor lists a fee for {unit}")

    def _unknown(self, condition: str) -> Refused:
        return Refused(
            f"the price of the model {self.name!r}{condition} is not known, so the `usd` budget"
            " cannot be kept",
            hint="Give its `name`, `input_price` and `output_price` (US dollars a million"
            " tokens) under [model], or use a `tokens` budget instead.",
        )
