"""Reading `[HOST:]PORT`."""

import click

PORT = click.IntRange(1, 65535)


def read_ports(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[int, int | None]:
    ports: dict[int, int | None] = {}
    for value in values:
        parts = value.split(":")
        if len(parts) > 2 or not all(part.isdecimal() and len(part) < 10 for part in parts):
            raise click.BadParameter(
                f"{value!r} is not PORT or HOST:PORT, such as 8080:80. Both are numbers."
            )
        *host, port = (PORT.convert(int(part), parameter, context) for part in parts)
        number = host[0] if host else None
        if ports.setdefault(port, number) != number:
            raise click.BadParameter(f"port {port} can have only one number on this machine.")
    return ports
