"""What a model's tokens cost."""

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from hutch.core.config import Model
from hutch.errors import Refused

if TYPE_CHECKING:  # `genai_prices` is slow to import, so that waits until a price is needed.
    from genai_prices.types import ModelInfo, Provider


class Tokens(Struct, kw_only=True):
    """`input` includes what was read from the provider's cache and written to it."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


def estimated_tokens(characters: int) -> int:
    """Errs on the high side, as a budget should: prose has about four characters a token."""
    return -(-characters // 3)


class Price:
    """The price that the user configured for a model, or else its vendor's list price.

    The vendor is the one at `url`, or failing that `provider`. It is never inferred from the
    model's name, since an API gateway may serve any vendor's model at any price.
    """

    def __init__(self, name: str, provider: str, url: str, configured: Model) -> None:
        self._name = name
        self._configured: tuple[float, float] | None = None
        prices = configured.input_price, configured.output_price
        if configured.name in (None, name) and prices[0] is not None and prices[1] is not None:
            self._configured = prices[0], prices[1]
        self._listed = _look_up(name, provider, url)

    @property
    def context_tokens(self) -> int | None:
        return self._listed[1].context_window if self._listed else None

    def require(self) -> None:
        if not (self._configured or self._listed):
            raise Refused(
                f"the price of the model {self._name!r} is not known, so the `usd` budget"
                " cannot be kept",
                hint="Give its `name`, `input_price` and `output_price` (US dollars a million"
                " tokens) under [model], or use a `tokens` budget instead.",
            )

    def of(self, tokens: Tokens) -> float | None:
        """In US dollars."""
        if self._configured:
            return (tokens.input * self._configured[0] + tokens.output * self._configured[1]) / 1e6
        if not self._listed:
            return None
        from genai_prices import Usage

        provider, model = self._listed
        usage = Usage(
            input_tokens=max(tokens.input, tokens.cache_read + tokens.cache_write),
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
        )
        return float(model.calc_price(usage, provider).total_price)


def _look_up(name: str, provider: str, url: str) -> tuple["Provider", "ModelInfo"] | None:
    from genai_prices.data_snapshot import get_snapshot

    lists = get_snapshot()
    try:
        vendor = lists.find_provider(None, None, url)
    except LookupError:
        vendor = lists.find_provider(None, "google" if provider == "gemini" else provider, None)
    with suppress(LookupError):
        return lists.find_provider_model(name, vendor, None, None)
    return None
