import click

from hutch.cli.arguments import env_argument, environment, json_option
from hutch.cli.output import inform, print_json, print_table
from hutch.cli.port_options import PORT, read_ports


@click.command("ports")
@env_argument
@click.option(
    "--add",
    multiple=True,
    metavar="[HOST:]PORT",
    callback=read_ports,
    help="Forward PORT until it is removed. HOST is its number on this machine.",
)
@click.option("--same", is_flag=True, help="Use the same numbers on this machine as inside.")
@click.option("--remove", type=PORT, multiple=True, metavar="PORT", help="Stop forwarding PORT.")
@json_option
def command(
    env: str, add: dict[int, int | None], same: bool, remove: tuple[int, ...], as_json: bool
) -> None:
    """Show or choose the local address of each forwarded port.

    \b
      hutch ports ENV --same
      hutch ports ENV --add 8080:80 --remove 5432
    """
    chosen = environment(env)
    ports = sorted(chosen.forward(add, same=same, remove=remove).items())
    if as_json:
        print_json([{"port": port, "host_port": host_port} for port, host_port in ports])
    elif ports:
        print_table(("PORT", "ADDRESS"), [(port, f"127.0.0.1:{host}") for port, host in ports])
    elif same:
        inform("The ports get their own numbers once something runs in the background.")
    else:
        inform(f"No port is forwarded. Try `hutch ports {chosen.id} --add 3000`.")
