"""Images, whose names can reach the user's machine or any host."""

from hutch.functions.builtin.table import offer_method
from hutch.functions.function import Context
from hutch.sdk.environment import Environment


def check_image(context: Context, reference: str | None) -> None:
    """The SDK holds agents to these rules, but takes a person's word. A scope does not."""
    from hutch.client.images.choices import check_choice
    from hutch.core.image_names import HOST, RegistryName, parse_image

    if reference is None or reference == HOST or context.scope.host:
        return
    if not isinstance(parse_image(reference), RegistryName):
        context.scope.require("host", f"the image {reference}")
    if context.scope.depth:  # It is a module's choice, not the person's.
        check_choice(reference, context.registry.project.config().network)


def _checkpoint(context: Context, subject: Environment, destination: str) -> str:
    if destination.endswith(".tar"):
        context.scope.require("host", f"writing {destination}")
    check_image(context, destination)
    return subject.checkpoint(destination)


offer_method("object", Environment.checkpoint, through=_checkpoint)
