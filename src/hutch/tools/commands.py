"""Tools that run commands and services."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated, Literal

from hutch.core.config import Service
from hutch.core.environments import ProcessInfo
from hutch.core.output import HeadAndTail
from hutch.core.records import EndedBy
from hutch.core.streams import Stream
from hutch.core.text import one_line
from hutch.errors import InvalidInput
from hutch.sdk.commands import KEPT_OUTPUT, Result
from hutch.tools.definition import Port, about, tool
from hutch.tools.descriptions import (
    as_json,
    branch,
    describe_service,
    endpoints,
    read_variables,
    with_notes,
)
from hutch.tools.session import ToolContext

_MAX_LOG_BYTES = 4 << 20
_MAX_WAIT_SECONDS = 600.0
_END_REASONS: dict[str, str] = {
    EndedBy.TIMEOUT: "The command timed out",
    EndedBy.CANCEL: "The command was cancelled",
    EndedBy.MEMORY: "The command ran out of memory",
    EndedBy.DISK: "The command filled the environment's disk quota",
    EndedBy.BUDGET: "The command was stopped because a budget is spent",
}


@tool("run_cmd")
def run_cmd(
    context: ToolContext,
    command: Annotated[str, about("A script. Empty runs the image's default command.")] = "",
    shell: Annotated[str, about("What runs the script. Default: sh.")] = "sh",
    background: Annotated[bool, about("Keep it running: for servers and watchers.")] = False,
    use_entrypoint: Annotated[bool, about("Go through the image's entrypoint.")] = False,
    ports: Annotated[
        Sequence[Port], about("With background: ports to forward to the user's machine.")
    ] = (),
    timeout: Annotated[
        float, about("Seconds until it is killed. 0 is no limit.", ge=0, le=1e9)
    ] = 0,
) -> str:
    """Run a command in the workspace. Files persist everywhere; the working folder, shell
    variables and processes started with & do not. Background commands see later edits and are
    reached on localhost.
    """
    shell = shell or "sh"
    if background:
        process = context.env.start(
            command,
            ports=ports,
            timeout=timeout or None,
            shell=shell,
            use_entrypoint=use_entrypoint,
            explanation=context.explanation,
        )
        return (
            f"Started in the background as {process.name}. "
            f"Endpoints are {as_json(endpoints(context.env, 'localhost', ports))}\n"
            "Use environment_internal yourself, and give host_external to the user. "
            "environment_processes reads its output or stops it."
        )

    sizes: Counter[Stream] = Counter()

    def on_output(stream: Stream, data: bytes) -> None:
        sizes[stream] += len(data)
        if line := data[-200:].rstrip().rpartition(b"\n")[2]:
            context.invocation.report_progress(line.decode(errors="replace"))

    with ExitStack() as stack:
        result = context.env.run(
            command,
            timeout=timeout or None,
            shell=shell,
            use_entrypoint=use_entrypoint,
            explanation=context.explanation,
            patience=context.invocation.patience,
            on_output=on_output,
            on_start=lambda call: stack.enter_context(context.invocation.on_cancel(call.cancel)),
        )
    output = [result.stdout, result.stderr and f"stderr: {result.stderr}"]
    printed = "\n".join(part.removesuffix("\n") for part in output if part)
    footer = with_notes(_outcome(context, result), result.step)
    if dropped := sum(max(0, size - KEPT_OUTPUT) for size in sizes.values()):
        footer += f"\nNote: {dropped:,} bytes of output were dropped, and cannot be paged."
    return f"{printed}\n\n{footer}" if printed else footer


def _outcome(context: ToolContext, result: Result) -> str:
    if result.process:
        return (
            f"The command is still running, now in the background as {result.process}. To pick it "
            f'up, call environment_processes with action="wait" and name="{result.process}".'
        )
    workdir = context.opened.workdir
    recorded = f"Step {result.step.step}: changes in {workdir} are on {branch(context.env)}."
    if not result.exit_code and not result.step.ended_by:
        return recorded
    reason = _END_REASONS.get(result.step.ended_by or "", "The command failed")
    return f"{reason}: exit code {result.exit_code}\n{recorded}"


@tool("processes")
def processes(
    context: ToolContext,
    action: Annotated[
        Literal["list", "logs", "wait", "stop"],
        about("Default: list. wait gives the output once the process ends or time is up."),
    ] = "list",
    name: Annotated[str, about("The process. Needed by all but list.")] = "",
    seconds: Annotated[float, about("The longest that wait takes.", ge=0)] = 0,
) -> str:
    """Look after background commands and services."""
    env = context.env
    if action == "list":
        return "\n".join(map(_status_line, env.processes())) or "Nothing has run in the background."
    if not name:
        raise InvalidInput(f"{action} needs a process's name", hint='action="list" shows them.')
    output = HeadAndTail(_MAX_LOG_BYTES)
    if action == "stop":
        env.stop(name, explanation=context.explanation)
    else:
        longest = min(
            seconds or _MAX_WAIT_SECONDS, context.invocation.patience or _MAX_WAIT_SECONDS
        )
        for chunk in env.stream_logs(name, follow=action == "wait", seconds=longest):
            output.write(chunk)
    states = [_status_line(process) for process in env.processes() if process.name == name]
    return "\n\n".join(filter(None, [output.text().removesuffix("\n"), *states]))


def _status_line(process: ProcessInfo) -> str:
    status: str = process.status
    if process.status == "exited":
        status += f" with exit code {process.exit_code}"
    if process.ports:
        status += f", ports {', '.join(map(str, process.ports))}"
    return f"{process.name} ({status}): {one_line(process.command, 200)}"


@tool("add_service")
def add_service(
    context: ToolContext,
    name: Annotated[str, about("Its host name inside the environment.")],
    image: Annotated[str, about("An image reference, such as postgres:17.")],
    command: Annotated[str, about("Default: the image's command.")] = "",
    ports: Annotated[Sequence[Port], about("Waited for, and forwarded to the user.")] = (),
    envs: Annotated[Sequence[str], about("Variables, each NAME=VALUE.")] = (),
) -> str:
    """Start a side container, such as a database, that is private to this environment."""
    service = Service(
        image=image, command=command or None, ports=tuple(ports), env=read_variables(envs)
    )
    context.env.add_service(
        name,
        image,
        command=service.command,
        ports=ports,
        env=service.env,
        explanation=context.explanation,
    )
    started = as_json(describe_service(context.env, name, service))
    return f"Service added and started successfully: {started}"


@tool("more", subject="session", read_only=True)
def more(
    context: ToolContext, output: int, offset: Annotated[int, about("In bytes.", ge=0)] = 0
) -> str:
    """Read the part of a long result that was left out. The gap names both arguments."""
    return context.session.pager.read(output, offset)
