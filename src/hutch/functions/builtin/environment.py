"""The object layer: what can be done with an environment, in every scope."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import msgspec

from hutch.core.editing import Edit
from hutch.core.environments import Details
from hutch.core.records import Step
from hutch.errors import InvalidInput, NotFound, Refused
from hutch.functions.builtin.images import check_image
from hutch.functions.builtin.registration import register, register_method
from hutch.functions.function import Context
from hutch.functions.objects import File, Service
from hutch.functions.types import TypeMismatch, type_for, type_name
from hutch.sdk.commands import Result
from hutch.sdk.environment import Environment


def _run(
    context: Context, subject: Environment, command: str | Sequence[str], **options: Any
) -> Result:
    invocation = context.invocation
    with ExitStack() as stack:
        return subject.run(
            command,
            on_output=invocation.on_output,
            on_start=lambda call: stack.enter_context(invocation.on_cancel(call.cancel)),
            **options,
        )


def _start(_: Context, subject: Environment, **given: Any) -> Service:
    return Service(subject, subject.start(**given).name)


def _add_service(context: Context, subject: Environment, **given: Any) -> Service:
    check_image(context, given["image"])
    return Service(subject, subject.add_service(**given).name)


def _configure(context: Context, subject: Environment, **given: Any) -> object:
    check_image(context, given.get("image"))
    return subject.configure(**given)


def _fork(context: Context, subject: Environment, **given: Any) -> Environment:
    return context.state.add_created(subject.fork(**given))


def _delete(context: Context, subject: Environment, **given: Any) -> None:
    if subject.id not in context.state.created:
        raise Refused(
            f"only an environment that was created or forked here can be deleted, not {subject.id}",
            hint=f"The user can run `hutch delete {subject.id}`.",
        )
    subject.delete(**given)


register_method(
    "object",
    Environment.run,
    "timeout explanation input env cwd user shell persistent",
    wrapper=_run,
)
register_method("object", Environment.read, "step")
register_method("object", Environment.write, "explanation")
register_method("object", Environment.edit, "which_match replace_all explanation")
register_method("object", Environment.delete_file, "explanation")
register_method("object", Environment.list_files, "path glob limit")
register_method("object", Environment.search, "path glob ignore_case context limit")
register_method(
    "object",
    Environment.start,
    "name ports timeout explanation env cwd user shell persistent tty",
    wrapper=_start,
    returns="Service",
)
register_method(
    "object",
    Environment.add_service,
    "command ports env explanation",
    wrapper=_add_service,
    returns="Service",
)
register_method("object", Environment.processes)
register_method("object", Environment.logs)
register_method("object", Environment.screen, "scrollback")
register_method("object", Environment.stop, "name explanation")
register_method("object", Environment.ports)
register_method("object", Environment.configure, "image setup env explanation", wrapper=_configure)
register_method("object", Environment.inspect)
register_method("object", Environment.fork, "step name title explanation", wrapper=_fork)
register_method("object", Environment.delete, "force", wrapper=_delete)
register_method("object", Environment.rewind, "explanation")


@register("object")
def read_bytes(env: Environment, path: str, step: int | None = None) -> bytes:
    """A file's bytes, now or after a step."""
    return env.read_bytes(path, step=step)


@register("object")
def edit_many(
    env: Environment, path: str, edits: list[dict[str, Any]], explanation: str = ""
) -> Step:
    """Make several edits in one file, all or none. Each has `search` and `replace`."""
    try:
        wanted = msgspec.convert(edits, list[Edit])
    except msgspec.ValidationError as error:
        raise InvalidInput(f"wrong argument `edits`: {error}") from None
    return env.edit_many(path, wanted, explanation=explanation)


@register("object")
def send_input(env: Environment, name: str, text: str, enter: bool = True, wait: float = 5) -> str:
    """Type a line at a background command's terminal, and return its screen."""
    env.send_input(name, text + "\n" * enter, wait=wait)
    return env.screen(name)


@register("object")
def retitle(env: Environment, title: str) -> Details:
    """Give the environment another title."""
    return env.retitle(title)


@register("object")
def file(env: Environment, path: str) -> File:
    """A file of the environment, to pass to other functions."""
    return File(env, path)


@register("object")
def service(env: Environment, name: str) -> Service:
    """A background command or a service, by its name."""
    found = Service(env, name)
    found.inspect()
    return found


@register("object", "input")
def read_input(context: Context, name: str) -> Any:
    """The value of an input that the caller has bound."""
    inputs, name = context.scope.inputs, name.removeprefix("$")
    if name not in inputs:
        raise NotFound(f"there is no input {name!r}", hint=_names_hint("inputs", list(inputs)))
    return inputs[name]


@register("object")
def set_output(context: Context, name: str, value: Any) -> None:
    """Set an output that the caller wants. The value must be of its type."""
    outputs, state = context.scope.outputs, context.state
    if name not in outputs:
        raise NotFound(f"there is no output {name!r}", hint=_names_hint("outputs", list(outputs)))
    wanted = type_for(outputs[name].type)
    try:
        state.outputs[name] = wanted.check(value, state.resolve_reference)
    except TypeMismatch:
        raise InvalidInput(f"the output {name!r} is {wanted}, not {type_name(value)}") from None


def _names_hint(what: str, names: list[str]) -> str:
    return f"The {what} are {', '.join(names)}." if names else f"No {what} are bound."
