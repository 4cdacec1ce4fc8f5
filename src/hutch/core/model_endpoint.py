"""A model, with the URL and the key that reach it."""

from msgspec import Struct

from hutch.core.config import Model
from hutch.core.prices import Price
from hutch.core.providers import PROVIDERS, host_of, without_region


class Endpoint(Struct, frozen=True):
    model: Model
    url: str
    key: str | None

    def __repr__(self) -> str:
        """Leaves the key out."""
        return f"<Endpoint {self.model.name} at {host_of(self.url)}>"

    def price(self) -> Price:
        return Price(self.model.name or "", self.model.provider, self.url, self.model)

    @property
    def is_vendor_api(self) -> bool:
        """Whether this is the provider's own service, and not a compatible server."""
        url, own = without_region(self.url.lower()), PROVIDERS[self.model.provider].base_url
        return (url.partition(":")[0], host_of(url)) == (own.partition(":")[0], host_of(own))


ModelChoice = str | Model | Endpoint | None
"""`NAME`, `PROVIDER:NAME`, whole settings, or None for the project's model."""
