"""Which model to ask, where, and with which key."""

import os
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from hutch.core.config import Model
from hutch.core.model_endpoint import Endpoint, ModelChoice
from hutch.core.providers import PROVIDERS, host_of
from hutch.errors import ConfigError, InvalidInput
from hutch.sdk.environment import ProjectLike


def choose_model(
    project: ProjectLike, wanted: str | Model | None, provider: str | None = None
) -> Model:
    """`wanted` is `NAME` or `PROVIDER:NAME`. All else comes from the project's config.

    The config that a worker reports is never used: it must not decide where a key is sent.
    """
    if isinstance(wanted, Model):
        return wanted
    configured = project.config().model
    configured = _for_provider(provider or configured.provider, configured)
    if wanted is None:
        return configured
    if not isinstance(wanted, str) or not wanted:
        raise InvalidInput("a model is given as NAME or PROVIDER:NAME")
    prefix, colon, name = wanted.partition(":")
    if not (colon and prefix in PROVIDERS):  # A name may have a colon, as in qwen3:8b.
        prefix, name = configured.provider, wanted
    model = _for_provider(prefix, configured)
    if name in ("", model.name):
        return model
    return replace(model, name=name, context_tokens=None, input_price=None, output_price=None)


def _for_provider(provider: Any, model: Model) -> Model:
    """Settings for one provider say nothing about another."""
    return model if model.provider == provider else Model(provider=provider)


def require_name(model: Model) -> Model:
    if not model.name:
        raise ConfigError(
            "no model is chosen",
            hint="Give one with --model, or as `name` under [model] in .hutch/config.toml.",
        )
    return model


def endpoint_for(project: ProjectLike, model: ModelChoice) -> Endpoint:
    """The endpoint for Hutch's own loop, which needs a model's name."""
    if isinstance(model, Endpoint):
        return model
    return resolve_endpoint(project, require_name(choose_model(project, model)))


def resolve_endpoint(project: ProjectLike, model: Model) -> Endpoint:
    """Fetch the key. The vendor's usual variable is never sent to a `base_url` of the config."""
    provider = PROVIDERS[model.provider]
    url = model.base_url or os.environ.get(provider.url_variable) or provider.base_url
    if not host_of(url) or urlsplit(url).scheme not in ("http", "https"):
        raise ConfigError(
            f"the model's address {url!r} is not an http or https URL",
            hint=f"Write it like {provider.base_url}.",
        )
    endpoint = Endpoint(model, url.rstrip("/"), None)
    key: str | None = None
    if model.api_key:
        from hutch.client.host.secrets import resolve

        key = resolve("model.api_key", model.api_key, project.root)
    elif endpoint.is_vendor_api or not model.base_url:
        key = os.environ.get(provider.key_variable)
    key = (key or "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise ConfigError("the model's key has a character that no HTTP header can hold")
    if not key and endpoint.is_vendor_api:
        raise ConfigError(
            f"there is no key for {host_of(url)}",
            hint=f"Set {provider.key_variable}, or `api_key` under [model] in .hutch/config.toml.",
        )
    return replace(endpoint, key=key)
