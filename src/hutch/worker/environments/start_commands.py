"""The commands that a dev container runs at each start, as steps before the first command.

An environment starts anew when nothing of its own can be running: in a fork, and after a rewind,
a rebuild, `hutch stop` or a restart of the worker.
"""

import threading

from hutch.core.devcontainer import StartCommand, shown
from hutch.core.records import Caller, Step, StepKind
from hutch.core.summaries import outcome
from hutch.core.text import one_line
from hutch.wire.messages.commands import Command, Run
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.execution import Execution
from hutch.worker.environments.pending_step import Origin
from hutch.worker.environments.transaction import Mode, begin
from hutch.worker.system import waiting

# After this long, a command goes on in the background. The last two usually run a server.
_PATIENCE_SECONDS = {"entrypoint": 30, "postStartCommand": 30, "command": 1, "postAttachCommand": 2}


def run_if_due(env: Environment, caller: Caller, stopping: threading.Event) -> list[str]:
    """Returns notes on the commands that failed or are still running."""
    commands, notes = env.metadata.config.container.start, list[str]()
    if not commands:
        return notes
    with waiting.holding(env.live.starting, lambda: f"the start commands of {env.id}"):
        if (due := env.live.due_at_start) is None:
            # Nobody attaches to the environment of a check.
            skipped = "postAttachCommand" if env.metadata.checks_of else None
            due = env.live.due_at_start = [each for each in commands if each.kind != skipped]
            env.live.due_after_install = []
        while due:
            step = _run(env, command := due[0], caller, stopping)
            del due[0]
            what = f"The dev container's {command.kind} `{one_line(shown(step.command or ''), 60)}`"
            if name := step.details.get("name"):
                notes.append(f"{what} goes on in the background as {name}.")
            elif step.exit_code or step.ended_by:
                # By the specification, a lifecycle command that fails ends the sequence.
                is_last = bool(due and (step.ended_by or command.kind.startswith("post")))
                rest = " The start commands after it did not run." * is_last
                notes.append(f"{what} failed: {outcome(step)}. Step {step.step} has more.{rest}")
                if is_last:
                    due.clear()
    return notes


def hold_for_install(env: Environment) -> None:
    """`install` is about to run as commands. It needs the daemons, and the rest may need it."""
    if env.live.due_at_start is None:
        commands = env.metadata.config.container.start
        env.live.due_at_start = [each for each in commands if not each.kind.startswith("post")]
        env.live.due_after_install = [each for each in commands if each.kind.startswith("post")]


def release_after_install(env: Environment) -> None:
    held, env.live.due_after_install = env.live.due_after_install, []
    if env.live.due_at_start is not None:
        env.live.due_at_start += held
    env.live.probed = None  # It may have changed a file that the start-up files read.


def _run(env: Environment, start: StartCommand, caller: Caller, stopping: threading.Event) -> Step:
    command = Command(argv=[], script=start.script, text=start.script, user=start.user)
    request = Run(project=env.project, env=env.id, caller=caller, command=command)
    origin = Origin(caller, f"The dev container's {start.kind}")
    reason = f"the {start.kind} of {env.id}"
    with begin(env, Mode.COMMAND, origin, StepKind.COMMAND, command.text) as step:
        execution = Execution(env, step, stopping)
        execution.launch(request, None, foreground=True)
        with waiting.announced(reason, after=waiting.LONG_MOMENT):
            has_ended = execution.job.finished.wait(_PATIENCE_SECONDS[start.kind])
        if has_ended:
            return execution.finish()
        return execution.leave_running(env.processes.free_name(None, start.kind))
