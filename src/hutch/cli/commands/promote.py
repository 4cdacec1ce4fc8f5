from pathlib import Path

import click

from hutch.cli.arguments import current_project, env_argument, environment, json_option
from hutch.cli.output import confirm, inform, print_json, warn
from hutch.core.text import one_line, printable, without_escapes
from hutch.errors import AlreadyExists, Error
from hutch.records.promotion.proposal import Proof, Proposal
from hutch.util.files import write_atomically


@click.command("promote")
@env_argument
@click.option("-y", "--yes", is_flag=True, help="Write without asking.")
@click.option("-n", "--dry-run", is_flag=True, help="Show the proposal and write nothing.")
@click.option("--dockerfile", is_flag=True, help="Write a Dockerfile instead of the config.")
@click.option("--devcontainer", is_flag=True, help="Write .devcontainer/devcontainer.json instead.")
@click.option(
    "--force", is_flag=True, help="Write even if the trial build fails or the file exists."
)
@json_option
def command(
    env: str,
    yes: bool,
    dry_run: bool,
    dockerfile: bool,
    devcontainer: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Turn what was installed by hand into the project's set-up commands.

    The steps that changed the system become `setup` and `install` lines. Before anything is
    written, they are built in a clean environment and the project's checks run there.
    """
    proposal = environment(env).promote()
    root = current_project().root
    files = {root / "Dockerfile": proposal.dockerfile()} if dockerfile else {}
    if devcontainer:
        files[root / ".devcontainer/devcontainer.json"] = proposal.devcontainer()
    for path in files:
        if path.exists() and not (force or dry_run):
            raise AlreadyExists(f"{path} exists already", hint="Replace it with --force.")
    if not as_json:
        _show(proposal)
    proof = proposal.prove() if (proposal.changes or files) and not dry_run else None
    if proof and not as_json:
        _show_proof(proof)
    own_file = Path(proposal.config.config_folder, ".hutch/config.toml")
    names = ", ".join(path.name for path in files) or own_file
    written: list[Path] = []
    if proof and (proof.passed or force):
        if yes or confirm(f"Write {names}?"):
            written = _write(files) if files else [proposal.write()]
            inform(f"Wrote {', '.join(map(str, written))}.")
        else:
            inform(f"Nothing was written. `hutch promote {proposal.env.id} --yes` writes {names}.")
    if as_json:
        fields = {key: getattr(proposal, key) for key in ("lines", "left_out", "notes", "changes")}
        print_json(fields | {"proof": proof, "written": list(map(str, written))})
    if proof and not (proof.passed or force):
        raise Error(
            "the proposal does not hold up, and nothing was written",
            hint="Write it anyway with --force, and mend it by hand.",
        )


def _show(proposal: Proposal) -> None:
    for key in ("image", "env"):
        if key in proposal.changes:
            click.secho(key, bold=True)
            click.secho(f"  + {printable(str(proposal.changes[key] or 'default'))}", fg="green")
    for stage in ("setup", "install"):
        if lines := [line for line in proposal.lines if line.stage == stage]:
            click.secho(stage, bold=True)
        for line in lines:
            text = click.style(printable(f"  + {line.command}".replace("\n", "\n  + ")), fg="green")
            click.echo(text + click.style(f"  # step {line.step}", dim=True))
    if proposal.left_out:
        click.secho("left out", bold=True)
    for each in proposal.left_out:
        click.echo(f"  {each.step:>3}  {one_line(each.command, 80)}  ({one_line(each.reason)})")
    for note in proposal.notes:
        warn(note)
    if not proposal.changes:
        inform(f"The config needs nothing from {proposal.env.id}.")


def _show_proof(proof: Proof) -> None:
    for check in proof.checks:
        if not check.passed:
            inform("\n".join(without_escapes(check.output).splitlines()[-20:]))
    for problem in proof.problems:
        warn(problem)
    if proof.passed:
        checks = "the checks pass" if proof.checks else "there are no [checks] to run"
        click.echo(f"It builds clean, and {checks}.")


def _write(files: dict[Path, str]) -> list[Path]:
    for path, text in files.items():
        write_atomically(path, text.encode(), parents=True, keep_mode=True)
    return list(files)
