"""The channels that a client opens: sessions and forwarded connections."""

import asyncio
import shlex
from contextlib import suppress

import asyncssh
from asyncssh import SSHReader, SSHServerProcess, SSHWriter
from asyncssh.channel import SSHChannel

from hutch.agent.programs.install import lend_program
from hutch.core.streams import Progress, Stream
from hutch.core.text import printable
from hutch.errors import Error, Unavailable
from hutch.sdk.environment import Environment
from hutch.sdk.logins import Host, Login, Tunnel
from hutch.ssh.sftp import SftpServer
from hutch.util.futures import in_thread

_SSH_FAILED = 255
_SFTP_VERSION = 3
_READ_SIZE = 256 << 10
_LINGER_SECONDS = 5
_CHANNEL_ERRORS = (OSError, asyncssh.Error)
_NO_RSYNC = (
    "hutch: the image has no rsync, and this machine has none for the runner's system. "
    "Install it in `setup`, or use scp."
)


class Session(SSHServerProcess[bytes]):
    """A command, a terminal, SFTP or scp: the client says which once the channel is open."""

    def __init__(self, host: Host, warn: Progress) -> None:
        def files(_: object) -> SftpServer:
            return SftpServer(self.channel, host, warn, is_lost=lambda: self.at_eof(None))

        super().__init__(lambda _: _run(host, self), files, _SFTP_VERSION, allow_scp=True)
        self.events = asyncio.Queue[Exception]()
        self.is_read = True
        """False once nothing takes the client's output any more, as in `ssh HOST yes | head`."""

    def connection_made(self, chan: SSHChannel[bytes]) -> None:
        def end_of_write(_: object) -> bool:
            self.is_read = False
            return True

        super().connection_made(chan)
        # The library finds the handler of a request by its name, and has none for this one.
        chan._process_eow_at_openssh_dot_com_request = end_of_write  # type: ignore[attr-defined]

    def exception_received(self, exc: Exception) -> None:
        """Signals and sizes. The library would raise them from reads, which end with the input."""
        self.events.put_nowait(exc)


async def _run(host: Host, process: Session) -> None:
    loop, tasks = asyncio.get_running_loop(), list[asyncio.Task[None]]()
    newline = "\r\n" if process.term_type is not None else "\n"

    def tell(text: str) -> None:
        with suppress(*_CHANNEL_ERRORS):
            process.stderr.write(f"hutch: {printable(text)}\n".replace("\n", newline).encode())

    def on_start() -> None:
        loop.call_soon_threadsafe(start_feeding)

    def start_feeding() -> None:
        tasks.append(loop.create_task(_feed(process, login)))
        tasks.append(loop.create_task(_pass_on(process.events, login)))

    def on_output(stream: Stream, data: bytes) -> None:
        if stream is Stream.DATA and not process.is_read:
            return login.signal("PIPE")
        return _write(loop, process.stderr if stream is Stream.STDERR else process.stdout, data)

    async def hang_up_on_close() -> None:
        await process.channel.wait_closed()
        login.hang_up()

    try:
        if process.subsystem:
            raise Unavailable(f"there is no subsystem {process.subsystem!r}")
        login = await in_thread(lambda: _login(host.environment(), process))
        tasks.append(loop.create_task(hang_up_on_close()))
        step = await in_thread(login.run, on_start, on_output)
    except Error as error:
        tell(str(error))
        process.exit(_SSH_FAILED)
    else:
        for note in step.notes:
            tell(note)
        process.exit(_SSH_FAILED if step.exit_code is None else step.exit_code)
    finally:
        for task in tasks:
            task.cancel()


async def forward(tunnel: Tunnel, reader: SSHReader[bytes], writer: SSHWriter[bytes]) -> None:
    loop = asyncio.get_running_loop()

    async def send() -> None:
        with suppress(Error, *_CHANNEL_ERRORS):
            while data := await reader.read(_READ_SIZE):
                await in_thread(tunnel.send, data)
            tunnel.end_input()

    async def close_with_channel() -> None:
        await writer.channel.wait_closed()
        # What a client wrote just before it closed is still to be delivered.
        await asyncio.sleep(_LINGER_SECONDS)
        tunnel.close()

    def receive() -> None:
        for data in tunnel:
            _write(loop, writer, data)
        loop.call_soon_threadsafe(writer.write_eof)
        tunnel.wait()

    tasks = [loop.create_task(send()), loop.create_task(close_with_channel())]
    with suppress(Error):
        await in_thread(receive)
    writer.close()
    for task in tasks:
        task.cancel()


def _login(env: Environment, process: SSHServerProcess[bytes]) -> Login:
    # The user's locale is seldom installed inside.
    variables = {k: v for k, v in process.env.items() if k != "LANG" and not k.startswith("LC_")}
    columns, rows, *_ = process.term_size
    return Login(
        env,
        _with_rsync(env, _with_safe_push(env, process.command)),
        shown_as=process.command,
        variables=variables | {"TERM": process.term_type or "dumb"},
        terminal=None if process.term_type is None else (rows, columns),
    )


def _with_safe_push(env: Environment, script: str | None) -> str | None:
    """A clone that an earlier release wrote passes for bare, so a push would skip its files."""
    if not (script and script.startswith(("git-receive-pack ", "git receive-pack "))):
        return script
    file = shlex.quote(f"{env.inspect().config.workdir}/.git/config")
    config = f"git config --file {file}"
    return (
        f"[ ! -f {file} ] || {config} core.bare >/dev/null || "
        f"{{ {config} receive.denyCurrentBranch updateInstead && {config} core.bare false; }} || "
        f"exit\n{script}"
    )


def _with_rsync(env: Environment, script: str | None) -> str | None:
    """The image's own rsync is used if it has one."""
    if not (script and script.startswith("rsync --server ")):
        return script
    if lent := lend_program(env, "rsync"):
        spare = f'{shlex.quote(lent)} "$@"'
    else:
        spare = f"echo {shlex.quote(_NO_RSYNC)} >&2; return 127"
    return f"command -v rsync >/dev/null || rsync() {{ {spare}; }}\n{script}"


async def _feed(process: SSHServerProcess[bytes], login: Login) -> None:
    with suppress(Error, *_CHANNEL_ERRORS):
        while data := await process.stdin.read(_READ_SIZE):
            await in_thread(login.send, data)
        if process.term_type is None:
            login.end_input()


async def _pass_on(events: asyncio.Queue[Exception], login: Login) -> None:
    while event := await events.get():
        with suppress(Error):
            if isinstance(event, asyncssh.TerminalSizeChanged):
                await in_thread(login.resize, event.height, event.width)
            elif isinstance(event, asyncssh.SignalReceived):
                await in_thread(login.signal, event.signal)


def _write(loop: asyncio.AbstractEventLoop, writer: SSHWriter[bytes], data: bytes) -> None:
    """From another thread, which waits while the client is behind."""

    async def write() -> None:
        with suppress(*_CHANNEL_ERRORS):
            writer.write(data)
            await writer.drain()

    asyncio.run_coroutine_threadsafe(write(), loop).result()
