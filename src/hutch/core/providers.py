"""The model APIs that Hutch speaks, and where they are."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit


class Provider(NamedTuple):
    base_url: str
    key_variable: str
    url_variable: str


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": Provider("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"
    ),
}

_OPENAI_REGION = re.compile(r"(?<=^https://)[a-z]+\.(?=api\.openai\.com(?:[:/]|$))")


def without_region(url: str) -> str:
    """OpenAI serves the same API at hosts such as eu.api.openai.com."""
    return _OPENAI_REGION.sub("", url)


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
