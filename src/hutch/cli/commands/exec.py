import os
import signal
import stat
import sys
from collections.abc import Iterator
from typing import Any

import click

from hutch.cli.arguments import env_argument, environment, explanation_option
from hutch.cli.output import inform, report_error, warn
from hutch.cli.port_options import read_ports
from hutch.core.records import Step
from hutch.core.streams import Stream
from hutch.errors import Cancelled, Error
from hutch.sdk.commands import Cancellable
from hutch.sdk.environment import Environment

_HUTCH_FAILED = 125
_READ_SIZE = 256 << 10
_GRACE_SECONDS = 2
"""How long the worker has to confirm a cancellation. It goes on with it afterwards."""


def _read_variables(
    _: click.Context, __: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    for pair in pairs:
        if pair.find("=") < 1:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command("exec")
@env_argument
@click.argument("argv", nargs=-1, type=click.UNPROCESSED)
@click.option("-c", "script", metavar="SCRIPT", help="Run this script in the environment's shell.")
@click.option("--cwd", metavar="DIR", help="Run it in this folder.")
@click.option(
    "-e",
    "--env",
    "variables",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_read_variables,
    help="Set this variable for it.",
)
@click.option("--user", metavar="USER", help="Run it as this user: NAME, UID or UID:GID.")
@click.option(
    "--persistent",
    is_flag=True,
    help="Start from the folder and variables that the agent's commands have, and keep changes.",
)
@click.option("--shared", is_flag=True, help="Let other steps run meanwhile.")
@explanation_option
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="S",
    help="Stop the command after S seconds.",
)
@click.option("--background", is_flag=True, help="Run it in the background and print its name.")
@click.option("--tty", is_flag=True, help="Give the background command a terminal to attach to.")
@click.option("--name", help="Give the background command this name.")
@click.option(
    "--port",
    "ports",
    multiple=True,
    metavar="[HOST:]PORT",
    callback=read_ports,
    help="Forward this port of the background command. HOST is its number on this machine.",
)
def command(
    env: str,
    argv: tuple[str, ...],
    script: str | None,
    cwd: str | None,
    variables: dict[str, str],
    user: str | None,
    persistent: bool,
    shared: bool,
    explanation: str,
    timeout: float | None,
    background: bool,
    tty: bool,
    name: str | None,
    ports: dict[int, int | None],
) -> None:
    """Run a command in an environment, as one step.

    The exit status is the command's own. It is 124 after a timeout, and 125 if Hutch itself failed.
    Standard input is passed on, as by ssh. In a loop that reads it, add `</dev/null`.

    \b
      hutch exec ENV -- pytest -q
      hutch exec ENV -m "Count them" -c 'ls | wc -l'
      hutch exec ENV --background --port 3000 -- npm run dev
      hutch exec ENV --background --tty --name debug -- python3 -m pdb app.py
    """
    if (script is None) == (not argv):
        raise click.UsageError("Give either -c SCRIPT or -- ARGV.")
    if (ports or name) and not background:
        raise click.UsageError("--port and --name go with --background.")
    if tty and not background:
        raise click.UsageError("--tty goes with --background. Or use `hutch terminal ENV -- ARGV`.")
    options: dict[str, Any] = {
        "cwd": cwd,
        "env": variables,
        "user": user,
        "persistent": persistent,
        "timeout": timeout,
        "explanation": explanation,
    }
    line = list(argv) if script is None else script or ":"
    try:
        chosen = environment(env)
        if not background:
            sys.exit(_run(chosen, line, shared=shared, **options))
        process = chosen.start(line, name=name, ports=ports, tty=tty, on_step=_warn_of, **options)
        click.echo(process.name)
        for port, host_port in chosen.ports().items() if ports else ():
            inform(f"port {port} is at localhost:{host_port}")
    except Error as error:
        report_error(error)
        sys.exit(_HUTCH_FAILED)


def _run(env: Environment, line: str | list[str], /, **options: Any) -> int:
    ending_signal = 0

    def cancel_on_signals(call: Cancellable) -> None:
        def cancel(number: int, _: object) -> None:
            nonlocal ending_signal
            ending_signal = number
            signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGALRM, lambda *_: os._exit(128 + number))
            signal.alarm(_GRACE_SECONDS)
            call.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, cancel)

    def show(stream: Stream, data: bytes) -> None:
        target = sys.stderr.buffer if stream is Stream.STDERR else sys.stdout.buffer
        target.write(data)
        target.flush()

    try:
        result = env.run(
            line, input=_piped_input(), on_output=show, on_start=cancel_on_signals, **options
        )
    except Cancelled:
        if not ending_signal:
            raise
        warn("cancelled; the command did not run")
        return 128 + ending_signal
    if result.timed_out:
        warn(f"timed out after {result.step.seconds:.3g} s")
    _warn_of(result.step)
    if result.folder:
        inform(f"The next persistent command starts in {result.folder}.")
    return 128 + ending_signal if ending_signal else result.exit_code


def _warn_of(step: Step) -> None:
    for note in step.notes:
        warn(note)


def _piped_input() -> Iterator[bytes] | None:
    try:
        is_device = stat.S_ISCHR(os.fstat(0).st_mode)
    except OSError:
        return None
    return None if is_device else iter(lambda: os.read(0, _READ_SIZE), b"")
