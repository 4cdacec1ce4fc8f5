"""Calls for projects that have no repository of the user's."""

from hutch.wire.messages.base import Request


class HoldScratch(Request[None], frozen=True, kw_only=True):
    """Sends an item once the project can be used.

    When the client ends its data, or goes away, all of the project is removed. The reply follows.
    """

    id: str


class ImageWorkdir(Request[str], frozen=True, kw_only=True):
    """The image's WORKDIR, or empty if it has none."""

    image: str
