"""Checks on image references, which can name a file on the user's machine or any host."""

from hutch.client.images.agent_access import check_agent_image
from hutch.core.image_names import HOST, RegistryName, parse_image
from hutch.functions.builtin.registration import register_method
from hutch.functions.function import Context
from hutch.sdk.environment import Environment


def check_image(context: Context, reference: str | None) -> None:
    """The SDK checks only the images that agents name. A scope applies to people too."""
    if reference is None or reference == HOST or context.scope.host:
        return
    if not isinstance(parse_image(reference), RegistryName):
        context.scope.require("host", f"the image {reference}")
    if context.scope.depth:  # A module chose it, and not the user.
        check_agent_image(reference, context.state.project.config().network)


def _checkpoint(context: Context, subject: Environment, destination: str) -> str:
    if destination.endswith(".tar"):
        context.scope.require("host", f"writing {destination}")
    check_image(context, destination)
    return subject.checkpoint(destination)


register_method("object", Environment.checkpoint, wrapper=_checkpoint)
