"""The object layer: what can be done with a result, changes, a file and a service."""

from hutch.core.environments import ProcessInfo
from hutch.core.records import Step
from hutch.errors import Error
from hutch.functions.builtin.registration import register
from hutch.functions.objects import File, Service
from hutch.functions.rendering import as_text
from hutch.sdk.commands import Result

_SHOWN_OUTPUT = 4000


@register("object")
def stdout(result: Result) -> str:
    """What the command wrote to standard output."""
    return result.stdout


@register("object")
def stderr(result: Result) -> str:
    """What the command wrote to standard error."""
    return result.stderr


@register("object")
def exit_code(result: Result) -> int:
    """The command's status: 0 for success, 124 after a timeout."""
    return result.exit_code


@register("object")
def step(result: Result) -> Step:
    """The record of the command."""
    return result.step


@register("object", "check")
def check_result(result: Result) -> Result:
    """The same result, or an error if the command failed."""
    if result.exit_code:
        output = as_text(result)
        if (cut := len(output) - _SHOWN_OUTPUT) > 0:
            output = f"[... {cut:,} characters left out ...]\n{output[cut:]}"
        raise Error(f"`{result.step.command}` failed:\n{output}")
    return result


@register("object", "read")
def read_file(file: File) -> str:
    """The file's text."""
    return file.env.read(file.path)


@register("object", "write")
def write_file(file: File, contents: str | bytes) -> File:
    """Replace the file's contents."""
    file.env.write(file.path, contents)
    return file


@register("object", "edit")
def edit_file(file: File, search: str, replace: str) -> File:
    """Replace the one occurrence of a text."""
    file.env.edit(file.path, search, replace)
    return file


@register("object", "delete")
def delete_file(file: File) -> Step:
    """Remove the file."""
    return file.env.delete_file(file.path)


@register("object", "inspect")
def inspect_service(service: Service) -> ProcessInfo:
    """The service's command, status and ports."""
    return service.inspect()


@register("object")
def logs(service: Service) -> str:
    """The end of the service's output."""
    return service.env.logs(service.name)


@register("object")
def screen(service: Service, scrollback: int = 0) -> str:
    """What the terminal of a command that was started with `tty` shows."""
    return service.env.screen(service.name, scrollback=scrollback)


@register("object")
def send_input(service: Service, text: str, enter: bool = True, wait: float = 5) -> str:
    """Type a line at the command's terminal, and return its screen."""
    service.env.send_input(service.name, text + "\n" * enter, wait=wait)
    return screen(service)


@register("object")
def stop(service: Service) -> Service:
    """Stop the service."""
    service.env.stop(service.name)
    return service
