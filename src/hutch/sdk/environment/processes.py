"""Background commands and services."""

from collections.abc import Iterator, Mapping, Sequence

from hutch.core.config import Service
from hutch.core.environments import ProcessInfo
from hutch.sdk.environment.base import Handle
from hutch.sdk.environment.commands import make_command
from hutch.wire.messages.commands import AddService, ListProcesses, ReadLogs, Start, Stop


class Processes(Handle):
    def start(
        self,
        command: str | Sequence[str],
        *,
        name: str | None = None,
        ports: Sequence[int] = (),
        timeout: float | None = None,
        explanation: str = "",
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        shell: str = "sh",
        use_entrypoint: bool = False,
    ) -> ProcessInfo:
        """Run a command in the background. It sees later edits, and its writes are recorded."""
        line = make_command(
            command, shell=shell, use_entrypoint=use_entrypoint, env=env, cwd=cwd, timeout=timeout
        )
        request = self.request(Start, command=line, name=name, ports=ports, explanation=explanation)
        return self._process(self.call(request).details["name"])

    def add_service(
        self,
        name: str,
        image: str,
        *,
        command: str | None = None,
        ports: Sequence[int] = (),
        env: Mapping[str, str] | None = None,
        explanation: str = "",
    ) -> ProcessInfo:
        """Start a side container, reached by `name`, and wait until its ports answer."""
        from hutch.client.images.resolve import provide_image

        request = self.request(
            AddService,
            name=name,
            service=Service(image=image, command=command, ports=tuple(ports), env=dict(env or {})),
            image=provide_image(self.project, self.runner, image, chosen_in=self),
            explanation=explanation,
        )
        self.call(request)
        return self._process(name)

    def processes(self) -> list[ProcessInfo]:
        """Background commands and services, the ended ones too."""
        return self.call(self.request(ListProcesses))

    def logs(self, name: str) -> str:
        """The end of a process's output."""
        return b"".join(self.stream_logs(name, follow=False)).decode(errors="replace")

    def stream_logs(
        self, name: str, *, follow: bool = True, seconds: float | None = None
    ) -> Iterator[bytes]:
        """A process's output, until it ends or `seconds` have passed."""
        request = self.request(ReadLogs, name=name, follow=follow, seconds=seconds)
        with self.connection.open(request) as call:
            yield from call.chunks()

    def stop(self, name: str | None = None, *, explanation: str = "") -> list[ProcessInfo]:
        """Stop one process, or all of them."""
        return self.call(self.request(Stop, name=name, explanation=explanation))

    def ports(self) -> dict[int, int]:
        """For each forwarded port, the port on the user's loopback that leads to it."""
        return self.project.workers.tunnels(self.runner, self.id)

    def _process(self, name: str) -> ProcessInfo:
        return next(process for process in self.processes() if process.name == name)
