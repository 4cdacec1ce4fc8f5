"""Stopping a hand-over that holds a secret, and masking secrets in the text that goes with it."""

import os
from collections.abc import Collection, Iterable

from hutch.client.connection.environment import EnvironmentConnection
from hutch.core.scrubbing import MASK
from hutch.core.summaries import short_list
from hutch.core.text import one_line, path_text
from hutch.errors import Refused
from hutch.wire.messages.sharing import FindSecrets, HeldSecret, Scrub


def held_secrets(env: EnvironmentConnection, commit: str, *, leaving: bool) -> list[HeldSecret]:
    return env.call(env.request(FindSecrets, commit=commit, is_leaving=leaving))


def described(held: Iterable[HeldSecret]) -> str:
    """Such as `API_KEY from .env in env.bak`."""
    places = (
        f"{each.name} in {path_text(each.path) if each.path else 'a commit message'}"
        for each in held
    )
    return short_list([one_line(each) for each in dict.fromkeys(places)], 5)


def require_none_in(env_id: str, held: Iterable[HeldSecret], paths: Collection[str]) -> None:
    """Raise `Refused` if one of the files that are being handed over holds a secret."""
    if found := [
        each
        for each in held
        if each.is_current and each.path and (os.fsdecode(each.path) in paths or MASK in each.path)
    ]:
        raise Refused(
            f"the work of {env_id} holds {described(found)}",
            hint="Nothing was changed. Take the value out inside the environment, and try again. "
            "If it is no secret, give --allow-secrets.",
        )


def scrubbed(env: EnvironmentConnection, text: str) -> str:
    """The worker masks it, since only the worker holds the values."""
    if not text:
        return text
    data = text.encode(errors="replace")
    clean = env.exchange(env.request(Scrub), lambda call: b"".join(call.chunks()), data=data)
    return clean.decode(errors="replace")
