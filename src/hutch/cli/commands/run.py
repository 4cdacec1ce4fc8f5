import sys
from functools import partial
from itertools import cycle, islice
from typing import TYPE_CHECKING

import click

from hutch.cli.arguments import complete_environment, current_project, json_option, runner_option
from hutch.cli.output import warn
from hutch.cli.scope_options import scope_options
from hutch.core.text import one_line

if TYPE_CHECKING:
    from hutch.agent.jobs import Job
    from hutch.functions.scope import Scope


@click.command()
@click.argument("prompt", default="")
@click.option(
    "--env",
    metavar="ENV",
    shell_complete=complete_environment,
    help="Work in this environment instead of a new one.",
)
@click.option(
    "--continue",
    "resume",
    is_flag=True,
    help="Go on with the conversation of the last run in --env.",
)
@click.option(
    "--agent",
    metavar="NAME",
    help="Run this agent: codex, claude, gemini, opencode, goose, or a command line.",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="[PROVIDER:]NAME",
    help="Use this model instead of the config's. Repeat the option to compare models.",
)
@click.option("-n", "count", type=click.IntRange(1, 64), metavar="N", help="Run N forks at once.")
@click.option("-d", "--detach", is_flag=True, help="Run in the background and print the id.")
@click.option("-i", "--interactive", is_flag=True, help="Attach this terminal to the agent.")
@click.option(
    "--max-turns",
    type=click.IntRange(1),
    metavar="N",
    help="Stop after N model turns. The default is 500.",
)
@click.option("--name", metavar="ID", help="Give the new environment this id.")
@click.option("--from", "from_ref", metavar="REF", help="Start from this commit instead of HEAD.")
@click.option("--dirty", is_flag=True, help="Include your uncommitted changes.")
@click.option("--image", help="Use this image instead of the config's.")
@runner_option
@json_option
@scope_options()
def command(
    prompt: str,
    env: str | None,
    resume: bool,
    agent: str | None,
    models: tuple[str, ...],
    count: int | None,
    detach: bool,
    interactive: bool,
    max_turns: int | None,
    name: str | None,
    from_ref: str | None,
    dirty: bool,
    image: str | None,
    runner: str | None,
    as_json: bool,
    scope: "Scope",
) -> None:
    """Have a model, or your own agent, do a task in an environment.

    A PROMPT of `-` is read from standard input. An agent without a PROMPT is interactive.

    \b
      hutch run "Fix the failing test"
      hutch run --env fix --continue "Now add a test"
      hutch run -n 4 --model gpt-6.1-sol --model anthropic:claude-sonnet-5-5 "Speed it up"
      hutch run --agent codex --detach "Upgrade click"
    """
    from hutch.agent.continuation import run_to_continue
    from hutch.agent.detach import check_scope
    from hutch.agent.jobs import MAX_TURNS, plan, plan_in, with_install_failure
    from hutch.cli import runs

    if resume and not env:
        raise click.UsageError("--continue needs --env. `hutch list` shows the environments.")
    if resume and env:
        agent = agent or run_to_continue(current_project().get(env)).agent
    count = count or len(models) or 1
    interactive = interactive or bool(agent and not prompt and not detach and sys.stdin.isatty())
    usage_errors = {
        "Give a PROMPT. Only an agent on a terminal needs none.": not (prompt or interactive),
        "--interactive needs --agent. `hutch shell` talks to a model.": interactive and not agent,
        "--interactive goes with none of -n, --detach and --json.": interactive
        and (count > 1 or detach or as_json),
        "-n is smaller than the number of models.": count < len(models),
        "--name, --from, --dirty, --image and --on are for a new environment, not for --env.": env
        and (name or from_ref or dirty or image or runner),
        "An agent has its own tools: a scope and --max-turns are for Hutch's loop.": agent
        and (scope.deps or scope.stdlib or scope.host or max_turns),
    }
    for message in filter(usage_errors.get, usage_errors):
        raise click.UsageError(message)
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode(errors="replace")
    if detach:
        check_scope(scope)

    project = current_project()
    turns = max_turns or MAX_TURNS
    given = None if env is None else project.get(env)
    plan_job = partial(plan_in, given, resume=resume) if given else partial(plan, project)
    jobs = [
        plan_job(prompt, model=model, agent=agent, max_turns=turns, interactive=interactive)
        for model in models or [None]
    ]
    jobs = list(islice(cycle(jobs), count))
    titles = [_title(job, with_model=len(models) > 1) for job in jobs]
    if given is None:
        first = project.create(
            titles[0],
            name=name,
            from_ref=from_ref or "HEAD",
            dirty=dirty,
            image=image,
            runner=runner,
            keep_failed=True,
        )
        if failure := first.inspect().install_failure:
            warn(f"{failure}\nThe agent gets the environment as it is, and is told of this.")
            jobs = [with_install_failure(job, failure) for job in jobs]
        envs = [first, *(first.fork(title=title) for title in titles[1:])]
    else:
        envs = [given] if count == 1 else [given.fork(title=title) for title in titles]
    attempts = runs.prepare_attempts(envs, jobs, are_new=env is None or count > 1)
    if detach:
        runs.start_detached(attempts, scope, as_json)
    elif interactive:
        runs.run_interactively(attempts[0])
    else:
        runs.run_in_foreground(attempts, scope, as_json)


def _title(job: "Job", *, with_model: bool) -> str:
    task = one_line(job.prompt, 60)
    return f"{job.label}: {task}" if task and with_model else task or job.label
