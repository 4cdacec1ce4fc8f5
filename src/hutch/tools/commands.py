"""Tools that run commands and services."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Annotated, Any, Literal

from hutch.core.config import Service
from hutch.core.environments import ProcessInfo
from hutch.core.output import HeadAndTail
from hutch.core.records import EndedBy, Step
from hutch.core.streams import Stream
from hutch.core.text import one_line
from hutch.errors import Error, InvalidInput
from hutch.sdk.commands import KEPT_OUTPUT, Result
from hutch.tools.definition import Port, about, tool
from hutch.tools.descriptions import (
    as_json,
    branch,
    changed_files,
    describe_service,
    endpoints,
    read_variables,
    with_notes,
)
from hutch.tools.session import ToolContext

_MAX_LOG_BYTES = 4 << 20
_MAX_WAIT_SECONDS = 600.0
_ANSWER_SECONDS = 5.0
_SCROLLBACK = 2000
_END_REASONS: dict[str, str] = {
    EndedBy.TIMEOUT: "The command timed out",
    EndedBy.CANCEL: "The command was cancelled",
    EndedBy.MEMORY: "The command ran out of memory",
    EndedBy.DISK: "The command wrote more than there is room for",
    EndedBy.BUDGET: "The command was stopped because a budget is spent",
}


@tool("run_cmd")
def run_cmd(
    context: ToolContext,
    command: Annotated[str, about("A script. Empty runs the image's default command.")] = "",
    shell: Annotated[str, about("What runs the script. Default: bash if there is one.")] = "",
    background: Annotated[bool, about("Keep it running: for servers and watchers.")] = False,
    use_entrypoint: Annotated[bool, about("Go through the image's entrypoint.")] = False,
    ports: Annotated[
        Sequence[Port], about("With background: ports to forward to the user's machine.")
    ] = (),
    timeout: Annotated[
        float, about("Seconds until it is killed. 0 is no limit.", ge=0, le=1e9)
    ] = 0,
    cwd: Annotated[str, about("A folder, for this command only.")] = "",
    env: Annotated[dict[str, str] | None, about("Variables, for this command only.")] = None,
    user: Annotated[str, about("A user, such as root, for this command only.")] = "",
    tty: Annotated[
        bool, about("Start it in the background on a terminal: for debuggers, editors and prompts.")
    ] = False,
) -> str:
    """Run a command. As in a shell, the folder and exported variables carry over to the next one,
    and processes started with & keep running. Background commands see later edits and are reached
    on localhost.
    """
    options: dict[str, Any] = {
        "timeout": timeout or None,
        "shell": shell or None,
        "use_entrypoint": use_entrypoint,
        "cwd": cwd or None,
        "env": env,
        "user": user or None,
        "persistent": True,
        "explanation": context.explanation,
    }
    if background or tty:
        return _start(context, command, ports, tty, options)

    sizes: Counter[Stream] = Counter()

    def on_output(stream: Stream, data: bytes) -> None:
        sizes[stream] += len(data)
        if line := data[-200:].rstrip().rpartition(b"\n")[2]:
            context.invocation.report_progress(line.decode(errors="replace"))

    with ExitStack() as stack:
        result = context.env.run(
            command,
            patience=context.invocation.patience,
            on_output=on_output,
            on_start=lambda call: stack.enter_context(context.invocation.on_cancel(call.cancel)),
            **options,
        )
    output = [result.stdout, result.stderr and f"stderr: {result.stderr}"]
    printed = "\n".join(part.removesuffix("\n") for part in output if part)
    footer = _outcome(context, result)
    if changed := changed_files(result.step):
        footer += f"\n{changed}"
    if result.folder:
        footer += (
            f"\nThe current folder is {one_line(result.folder)}. "
            f"The file tools' relative paths still start in {context.opened.workdir}."
        )
    footer = with_notes(footer, result.step)
    if dropped := sum(max(0, size - KEPT_OUTPUT) for size in sizes.values()):
        footer += f"\nNote: {dropped:,} bytes of output were dropped, and cannot be paged."
    return f"{printed}\n\n{footer}" if printed else footer


def _start(
    context: ToolContext, command: str, ports: Sequence[int], tty: bool, options: dict[str, Any]
) -> str:
    env = context.env
    steps: list[Step] = []
    process = env.start(command, ports=ports, tty=tty, on_step=steps.append, **options)
    text = f"Started in the background as {process.name}."
    if ports:
        text += (
            f" Endpoints are {as_json(endpoints(env, 'localhost', ports))}\n"
            "Use environment_internal yourself, and give host_external to the user."
        )
    if not tty:
        text += " environment_processes reads its output or stops it."
    if (folder := steps[0].details.get("cwd")) and folder != context.opened.start_folder:
        text += f"\nIt runs in {one_line(folder)}."
    if tty:
        with suppress(Error):  # It may have ended already, which the status says.
            env.send_input(process.name, "", wait=_longest(context, _ANSWER_SECONDS))
        text = (
            f"{_report(context, process.name)}\n{text} "
            'While it runs, environment_processes with action="input" types at it.'
        )
    return with_notes(text, steps[0])


def _outcome(context: ToolContext, result: Result) -> str:
    if result.process:
        return (
            f"The command is still running, now in the background as {result.process}. To pick it "
            f'up, call environment_processes with action="wait" and name="{result.process}".'
        )
    workdir = context.opened.workdir
    recorded = f"Step {result.step.step}: changes in {workdir} are on {branch(context.env)}."
    if not result.step.commit:
        recorded = f"Step {result.step.step}: no new commit on {branch(context.env)}."
    if not result.exit_code and not result.step.ended_by:
        return recorded
    reason = _END_REASONS.get(result.step.ended_by or "", "The command failed")
    return f"{reason}: exit code {result.exit_code}\n{recorded}"


@tool("processes")
def processes(
    context: ToolContext,
    action: Annotated[
        Literal["list", "logs", "wait", "input", "stop"],
        about(
            "Default: list. wait gives the output once the process ends or time is up. "
            "input types at a tty command, and gives its screen; logs also gives what scrolled off."
        ),
    ] = "list",
    name: Annotated[str, about("The process. Needed by all but list.")] = "",
    seconds: Annotated[float, about("The longest that wait or input takes.", ge=0)] = 0,
    text: Annotated[
        str, about("For input. A newline is Enter; U+0003 is Ctrl-C, U+0004 Ctrl-D, U+001B Esc.")
    ] = "",
) -> str:
    """Look after background commands, processes that commands left running, and services."""
    env = context.env
    if text and action != "input":
        raise InvalidInput('`text` goes with action="input"')
    if action == "list":
        return "\n".join(map(_status_line, env.processes())) or "Nothing has run in the background."
    if not name:
        raise InvalidInput(f"{action} needs a process's name", hint='action="list" shows them.')
    if action == "stop":
        stopped = env.stop(name, explanation=context.explanation)
        again = ["The next command runs it again." for each in stopped if each.kind == "service"]
        return "\n".join([*map(_status_line, stopped), *again])
    if action == "input":
        env.send_input(name, text, wait=_longest(context, seconds or _ANSWER_SECONDS))
        return _report(context, name)
    has_terminal = any(each.terminal for each in env.processes() if each.name == name)
    # A program at a terminal is more likely to wait for input than to end.
    longest = _longest(context, seconds or (_ANSWER_SECONDS if has_terminal else _MAX_WAIT_SECONDS))
    output = HeadAndTail(_MAX_LOG_BYTES)
    for chunk in env.stream_logs(name, follow=action == "wait", seconds=longest):
        output.write(chunk)
    if has_terminal:
        return _report(context, name, scrollback=_SCROLLBACK if action == "logs" else 0)
    return _with_status(context, name, output.text().removesuffix("\n"))


def _longest(context: ToolContext, seconds: float) -> float:
    return min(seconds, context.invocation.patience or _MAX_WAIT_SECONDS)


def _report(context: ToolContext, name: str, scrollback: int = 0) -> str:
    """The screen of a command that has a terminal, and its status."""
    return _with_status(context, name, context.env.screen(name, scrollback=scrollback))


def _with_status(context: ToolContext, name: str, output: str) -> str:
    states = [_status_line(each) for each in context.env.processes() if each.name == name]
    return "\n\n".join(filter(None, [output, *states]))


def _status_line(process: ProcessInfo) -> str:
    status: str = process.status
    if process.status == "exited" and process.exit_code is not None:
        status += f" with exit code {process.exit_code}"
    if process.status == "running" and process.pid:
        status += f", pid {process.pid}"
    if process.status == "running" and process.terminal:
        status += ", tty"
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
        command=command or None,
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
