import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import print_json
from hutch.core.names import split_step
from hutch.core.text import one_line

_SOURCES = {
    "steps": "was made in the environment",
    "commit": "came with the commit",
    "set-up": "was made when the environment was set up",
    "image": "came with the image",
}
_HEADINGS = {
    "changed": "Changed by",
    "input": "Those used files from",
    "possible input": "And may have read files from",
}
_MAX_POSSIBLE_INPUTS = 10


@click.command("why")
@env_argument
@click.argument("path")
@json_option
def command(env: str, path: str, as_json: bool) -> None:
    """Show where a file in an environment came from.

    The answer names the image, commit, steps, hosts and models. PATH is any file or folder, and a
    relative one starts at the workspace. ENV@N asks about the file as it was after step N.
    """
    name, step = split_step(env)
    origin = environment(name).why(path, step=step)
    if as_json:
        return print_json(origin)
    is_changed = origin.source != "steps" and any(each.role == "changed" for each in origin.steps)
    since_then = (
        ", and is gone now" if not origin.exists else ", and was changed" if is_changed else ""
    )
    click.secho(one_line(f"{origin.path} {_SOURCES[origin.source]}{since_then}."), bold=True)
    models = f" ({', '.join(origin.models)})" if origin.models else ""
    image = origin.image or "default"
    rows = [
        (
            "image",
            image if image.endswith(f"@{origin.image_id}") else f"{image} ({origin.image_id})",
        ),
        ("commit", origin.base_commit),
        *(("set-up", line) for line in origin.setup),
        ("hosts", ", ".join(origin.hosts) or "none"),
        (
            "model",
            {"yes": "took part", "no": "none took part"}.get(origin.model, "may have taken part"),
        ),
    ]
    for label, text in rows:
        click.echo(f"  {label:<8}{one_line(text + (models if label == 'model' else ''))}")
    for role, heading in _HEADINGS.items():
        steps = [each for each in origin.steps if each.role == role]
        if steps:
            click.secho(f"\n{heading}", bold=True)
        if role == "possible input" and len(steps) > _MAX_POSSIBLE_INPUTS:
            click.echo(
                f"     {len(steps) - _MAX_POSSIBLE_INPUTS:,} earlier steps (see --json), and:"
            )
            del steps[:-_MAX_POSSIBLE_INPUTS]
        for each in steps:
            actor = f"{each.actor} {each.actor_name or ''}".strip()
            click.echo(f"{each.step:>3}  {one_line(each.command, 100)}")
            about = " · ".join(filter(None, (each.what, actor, each.explanation, *each.hosts[:3])))
            click.secho(f"     {one_line(about, 200)}", dim=True)
    return None
