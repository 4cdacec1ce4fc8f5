"""The object layer: what can be done with an environment, in every scope."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from hutch.core.environments import Details
from hutch.errors import InvalidInput, NotFound, Refused
from hutch.functions.builtin.images import check_image
from hutch.functions.builtin.table import offer, offer_method
from hutch.functions.function import Context
from hutch.functions.objects import File, Service
from hutch.functions.types import Mismatch, type_for, type_name
from hutch.sdk.environment import Environment
from hutch.sdk.environment.commands import Result


def _run(
    context: Context, subject: Environment, command: str | Sequence[str], **options: Any
) -> Result:
    control = context.control
    with ExitStack() as stack:
        return subject.run(
            command,
            on_output=control.on_output,
            on_start=lambda call: stack.enter_context(control.stopping(call.cancel)),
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
    return context.registry.adopt(subject.fork(**given))


def _delete(context: Context, subject: Environment, **given: Any) -> None:
    if subject.id not in context.registry.made:
        raise Refused(
            f"only an environment that was created or forked here can be deleted, not {subject.id}",
            hint=f"The user can run `hutch delete {subject.id}`.",
        )
    subject.delete(**given)


offer_method("object", Environment.run, "timeout explanation input env cwd shell", through=_run)
offer_method("object", Environment.read, "step")
offer_method("object", Environment.write, "explanation")
offer_method("object", Environment.edit, "which_match explanation")
offer_method("object", Environment.delete_file, "explanation")
offer_method("object", Environment.list_files, "path")
offer_method("object", Environment.search, "path glob ignore_case limit")
offer_method(
    "object",
    Environment.start,
    "name ports timeout explanation env cwd shell",
    through=_start,
    returns="Service",
)
offer_method(
    "object",
    Environment.add_service,
    "command ports env explanation",
    through=_add_service,
    returns="Service",
)
offer_method("object", Environment.processes)
offer_method("object", Environment.logs)
offer_method("object", Environment.stop, "name explanation")
offer_method("object", Environment.ports)
offer_method("object", Environment.configure, "image setup env explanation", through=_configure)
offer_method("object", Environment.inspect)
offer_method("object", Environment.fork, "step name title explanation", through=_fork)
offer_method("object", Environment.delete, "force", through=_delete)
offer_method("object", Environment.rewind, "explanation")


@offer("object")
def read_bytes(env: Environment, path: str, step: int | None = None) -> bytes:
    """A file's bytes, now or after a step."""
    return env.read_bytes(path, step=step)


@offer("object")
def retitle(env: Environment, title: str) -> Details:
    """Give the environment another title."""
    return env.retitle(title)


@offer("object")
def file(env: Environment, path: str) -> File:
    """A file of the environment, to pass to other functions."""
    return File(env, path)


@offer("object")
def service(env: Environment, name: str) -> Service:
    """A background command or a service, by its name."""
    found = Service(env, name)
    found.inspect()
    return found


@offer("object", "input")
def read_input(context: Context, name: str) -> Any:
    """The value of an input that the caller has bound."""
    inputs, name = context.scope.inputs, name.removeprefix("$")
    if name not in inputs:
        raise NotFound(f"there is no input {name!r}", hint=_bound("inputs", list(inputs)))
    return inputs[name]


@offer("object")
def set_output(context: Context, name: str, value: Any) -> None:
    """Set an output that the caller wants. The value must be of its type."""
    outputs, registry = context.scope.outputs, context.registry
    if name not in outputs:
        raise NotFound(f"there is no output {name!r}", hint=_bound("outputs", list(outputs)))
    wanted = type_for(outputs[name].type)
    try:
        registry.outputs[name] = wanted.check(value, registry.references.look_up)
    except Mismatch:
        raise InvalidInput(f"the output {name!r} is {wanted}, not {type_name(value)}") from None


def _bound(what: str, names: list[str]) -> str:
    return f"The {what} are {', '.join(names)}." if names else f"No {what} are bound."
