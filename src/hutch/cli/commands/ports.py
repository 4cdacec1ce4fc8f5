import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import inform, print_json, print_table


@click.command("ports")
@env_argument
@json_option
def command(env: str, as_json: bool) -> None:
    """Show the local address of each forwarded port."""
    chosen = environment(env)
    ports = sorted(chosen.ports().items())
    if as_json:
        print_json([{"port": port, "host_port": host_port} for port, host_port in ports])
    elif ports:
        print_table(("PORT", "ADDRESS"), [(port, f"127.0.0.1:{host}") for port, host in ports])
    else:
        inform(
            f"No port is forwarded. Try `hutch exec {chosen.id} --background --port 3000 -- ...`."
        )
