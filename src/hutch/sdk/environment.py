"""One task's container and git branch. Longer logic is in the modules beside this one.

Those that need the git machinery, images or templates are imported on use, so that running a
command starts quickly.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext, ids_in_use
from hutch.core.checks import Check
from hutch.core.comments import Comment
from hutch.core.config import Budget, Config, Network, Service
from hutch.core.editing import Edit
from hutch.core.environments import Details, ProcessInfo, Status
from hutch.core.file_views import FileView, view_of
from hutch.core.records import Caller, NetworkAttempt, Step
from hutch.core.streams import Progress, Stream
from hutch.errors import InvalidInput
from hutch.records.reader import Records, check_range
from hutch.sdk import files
from hutch.sdk.arguments import check_type
from hutch.sdk.commands import KEPT_OUTPUT, TERMINAL_SIZE, CommandRun, Result, make_command
from hutch.sdk.origin import share_refs
from hutch.sdk.ports import choose_ports, forwarded, prepare_for_command
from hutch.wire.connection import Call
from hutch.wire.messages.base import EnvironmentRequest, Reply
from hutch.wire.messages.commands import AddService, ListProcesses, ReadLogs, Start, Stop
from hutch.wire.messages.environments import (
    Fork,
    Reconfigure,
    Retitle,
    Rewind,
    Say,
    SetAssigned,
    SetPaused,
)
from hutch.wire.messages.files import (
    DeleteFile,
    Entry,
    FileInfo,
    ListFolder,
    MakeFolder,
    Match,
    Search,
    Stat,
)
from hutch.wire.messages.network import AllowHosts, Balance, ReadBudget, SetBudget

if TYPE_CHECKING:
    from hutch.client.git.merge import MergeResult
    from hutch.records.promotion.proposal import Proposal
    from hutch.records.replay.replayer import ReplayedStep
    from hutch.records.replay.run import Replay
    from hutch.records.why import Origin
    from hutch.sdk.changes import Changes, Paths
    from hutch.sdk.comments import SentComments
    from hutch.sharing.pull_requests import PullRequest
    from hutch.sharing.push import PushResult


class ProjectLike(Protocol):
    """An environment's `hutch.Project`, which imports this module and so cannot be named here."""

    _context: ProjectContext

    @property
    def id(self) -> str: ...

    @property
    def root(self) -> Path: ...

    @property
    def home(self) -> Path: ...

    @property
    def progress(self) -> Progress: ...

    def config(self) -> Config: ...


class Environment(Records):
    """A container and a git branch. Get one from `Project.create` or `Project.get`."""

    def __init__(
        self, project: ProjectLike, id: str, runner: str, caller: Caller | None = None
    ) -> None:
        self.project = project
        self.id = id
        self.runner = runner
        self._context = project._context
        self._connection = EnvironmentConnection(self._context, id, runner, caller)

    def __repr__(self) -> str:
        return f"<Environment {self.id}>"

    @property
    def caller(self) -> Caller:
        """Who this object's steps are recorded under."""
        return self._connection.caller

    def acting_as(self, caller: Caller) -> Self:
        """The same environment, with steps recorded under another name."""
        return type(self)(self.project, self.id, self.runner, caller)

    def inspect(self) -> Details:
        """The environment's title, status, base and config."""
        return self._connection.inspect()

    # Commands

    def run(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None = None,
        explanation: str = "",
        input: str | bytes | Iterable[bytes] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        shell: str | None = None,
        persistent: bool = False,
        use_entrypoint: bool = False,
        patience: float | None = None,
        shared: bool = False,
        max_output: int = KEPT_OUTPUT,
        on_output: Callable[[Stream, bytes], object] | None = None,
        on_start: Callable[[Call[Step]], object] | None = None,
    ) -> Result:
        """Run a command as one step. A failure is a result, and keeps what it wrote.

        `env`, `cwd` and `user` are for this command alone. A `persistent` one starts from the
        folder and exported variables that the last such command left, and keeps its own.

        After `patience` seconds the command goes on in the background. With `shared`, other steps
        may run meanwhile. `on_start` is given the call, whose `cancel` ends the command. If
        reading `input` raises, the command is cancelled and that error is raised here.
        Of each stream, the result keeps `max_output` bytes.
        """
        return CommandRun(
            self._connection,
            make_command(
                command,
                shell=shell,
                use_entrypoint=use_entrypoint,
                env=env,
                cwd=cwd,
                user=user,
                persistent=persistent,
                timeout=timeout,
            ),
            input=input,
            explanation=explanation,
            patience=patience,
            shared=shared,
            max_output=max_output,
            on_output=on_output,
            on_start=on_start,
        ).result()

    def start(
        self,
        command: str | Sequence[str],
        *,
        name: str | None = None,
        ports: Sequence[int] | Mapping[int, int | None] = (),
        timeout: float | None = None,
        explanation: str = "",
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        shell: str | None = None,
        persistent: bool = False,
        tty: bool = False,
        use_entrypoint: bool = False,
        on_step: Callable[[Step], object] | None = None,
    ) -> ProcessInfo:
        """Run a command in the background. It sees later edits, and its writes are recorded.

        A `persistent` one starts from the kept folder and variables, and does not change them.
        With `tty` it gets a terminal, for `send_input`, `screen` and `attach`. `on_step` is given
        the record of the start. `ports` can be a dictionary, as in `forward`.
        """
        line = make_command(
            command,
            shell=shell,
            use_entrypoint=use_entrypoint,
            env=env,
            cwd=cwd,
            user=user,
            persistent=persistent,
            timeout=timeout,
        )
        share_refs(self._connection)
        step = self._call(
            Start,
            command=line,
            name=name,
            ports=prepare_for_command(self._connection, ports),
            terminal=TERMINAL_SIZE if tty else None,
            explanation=explanation,
        )
        if isinstance(ports, Mapping):
            self.ports()  # The chosen numbers are listening when this returns.
        if on_step:
            on_step(step)
        return self._process(step.details["name"])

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
        self._call(
            AddService,
            name=name,
            service=Service(image=image, command=command, ports=tuple(ports), env=dict(env or {})),
            image=self._provide_image(image),
            explanation=explanation,
        )
        return self._process(name)

    def processes(self) -> list[ProcessInfo]:
        """Background commands, processes left running, and services. The ended ones too."""
        return self._call(ListProcesses)

    def logs(self, name: str) -> str:
        """The end of a process's output."""
        return b"".join(self.stream_logs(name, follow=False)).decode(errors="replace")

    def stream_logs(
        self, name: str, *, follow: bool = True, seconds: float | None = None
    ) -> Iterator[bytes]:
        """A process's output, until it ends or `seconds` have passed."""
        request = self._connection.request(ReadLogs, name=name, follow=follow, seconds=seconds)
        with self._connection.worker.open(request) as call:
            yield from call.chunks()

    def send_input(self, name: str, text: str | bytes, *, wait: float = 0) -> ProcessInfo:
        """Type at the terminal of a background command. In text, a newline is the Enter key.

        Waits up to `wait` seconds for the program to answer and go quiet. Input is not recorded.
        """
        from hutch.sdk.interactive import send_input

        return send_input(self._connection, name, text, wait=wait)

    def screen(self, name: str, *, scrollback: int = 0) -> str:
        """What a background command's terminal shows, below up to `scrollback` earlier lines."""
        from hutch.sdk.interactive import read_screen

        return read_screen(self._connection, name, scrollback)

    def attach(self, name: str) -> ProcessInfo:
        """Join a background command's terminal with this process's, until it ends or Ctrl-]."""
        from hutch.sdk.interactive import join

        return join(self._connection, name)

    def stop(self, name: str | None = None, *, explanation: str = "") -> list[ProcessInfo]:
        """Stop one process, or all of them."""
        return self._call(Stop, name=name, explanation=explanation)

    def ports(self) -> dict[int, int]:
        """For each forwarded port, the port on the user's loopback that leads to it."""
        return forwarded(self._connection)

    def forward(
        self,
        add: Sequence[int] | Mapping[int, int | None] = (),
        *,
        same: bool = False,
        remove: Sequence[int] = (),
    ) -> dict[int, int]:
        """Choose the forwarded ports, and return them as `ports` does. Only the user can.

        In a dictionary, each port inside has its number on the user's machine. With `same`, every
        other port has the same number there as inside. If one is taken, nothing changes.
        """
        choose_ports(self._connection, add, remove, same=same)
        return self.ports()

    # Files. Relative paths start at the workspace.

    def read(self, path: str, *, step: int | None = None) -> str:
        """A file's text, now or after a step. Bytes that are not UTF-8 are replaced."""
        return self.read_bytes(path, step=step).decode(errors="replace")

    def read_bytes(
        self,
        path: str,
        *,
        step: int | None = None,
        user: str | None = None,
        limit: int = files.LARGEST_READ,
    ) -> bytes:
        """A file's exact contents, now or after a step. Over `limit` bytes raises `TooLarge`.

        With `user`, it raises `PermissionDenied` if the mode bits keep that user out.
        """
        return files.read_file(self._connection, path, step, user, limit)

    def stat(self, path: str, *, follow_links: bool = True, user: str | None = None) -> FileInfo:
        """The kind, size, mode, owner and time of what is at a path."""
        return self._call(Stat, path=path, follow_links=follow_links, user=user)

    def view(self, path: str, *, step: int | None = None) -> FileView:
        """A file's contents, and whether they are text, an image or other binary data."""
        return view_of(path, self.read_bytes(path, step=step))

    def list_files(
        self,
        path: str = ".",
        *,
        glob: str | None = None,
        limit: int | None = None,
        user: str | None = None,
    ) -> list[Entry]:
        """The entries of one folder, or the files below it that match a glob, up to any `limit`.

        Those are named by their paths from the folder, and leave out what git ignores.
        """
        list_up_to = partial(self._call, ListFolder, path=path, glob=glob, user=user)
        if not glob:
            return list_up_to()
        return files.all_or_first(list_up_to, limit, files.MOST_FILES, "files")

    def search(
        self,
        pattern: str,
        path: str = ".",
        *,
        glob: str | None = None,
        ignore_case: bool = False,
        context: int = 0,
        limit: int | None = None,
    ) -> list[Match]:
        """Lines that match a regular expression, in text files that git does not ignore.

        With a `limit`, only that many are returned.
        """
        search_up_to = partial(
            self._call,
            Search,
            pattern=pattern,
            path=path,
            glob=glob,
            ignore_case=ignore_case,
            context=context,
        )
        return files.all_or_first(search_up_to, limit, files.MOST_MATCHES, "lines")

    def write(
        self, path: str, contents: str | bytes, *, user: str | None = None, explanation: str = ""
    ) -> Step:
        """Create or replace a file, and the folders above it.

        With `user`, the mode bits must allow that user to, and what is new belongs to them.
        """
        return files.write_file(self._connection, path, contents, user, explanation)

    def make_folder(self, path: str, *, user: str | None = None, explanation: str = "") -> Step:
        """Make a folder and those above it, unless it exists. `user` is as for `write`."""
        return self._call(MakeFolder, path=path, user=user, explanation=explanation)

    def edit(
        self,
        path: str,
        search: str,
        replace: str,
        *,
        which_match: str | None = None,
        replace_all: bool = False,
        explanation: str = "",
    ) -> Step:
        """Replace a text. If it occurs several times, the error lists ids for `which_match`."""
        edits = [Edit(search, replace, replace_all, which_match)]
        return self.edit_many(path, edits, explanation=explanation)

    def edit_many(
        self, path: str, edits: Sequence[Edit | tuple[str, str]], *, explanation: str = ""
    ) -> Step:
        """Make several edits in one file and one step: all of them in order, or none."""
        return files.edit_file(self._connection, path, edits, explanation)

    def delete_file(self, path: str, *, user: str | None = None, explanation: str = "") -> Step:
        """Remove a file, a link or a whole folder. A `user` must be able to write its parent."""
        return self._call(DeleteFile, path=path, user=user, explanation=explanation)

    def copy_in(
        self,
        source: str | os.PathLike[str],
        path: str,
        *,
        contents: bool = False,
        user: str | None = None,
        explanation: str = "",
    ) -> Step:
        """Copy a file or folder of the user's to `path`, or into it if that is a folder.

        With `contents`, what the folder holds goes into `path`, which is made if need be.
        `user` is as for `write`.
        """
        return files.copy_in(
            self._connection, source, path, explanation, contents=contents, user=user
        )

    def copy_out(
        self,
        path: str,
        destination: str | os.PathLike[str],
        *,
        step: int | None = None,
        contents: bool = False,
    ) -> Path:
        """Copy a file or folder, less any `.git`, to `destination`, or into it if that is a folder.

        With `contents`, what the folder holds goes into `destination`, which is made if need be.
        """
        return files.copy_out(self._connection, path, destination, step, contents=contents)

    # Life cycle

    def retitle(self, title: str) -> Details:
        """Change the title; the id stays."""
        self._call(Retitle, title=title)
        return self.inspect()

    def fork(
        self,
        step: int | None = None,
        *,
        name: str | None = None,
        title: str | None = None,
        explanation: str = "",
        temporary: bool = False,
    ) -> Self:
        """A new environment with this one's whole file system, as it is or was after a step."""
        details = self._call(
            Fork,
            step=step,
            name=name,
            taken=ids_in_use(self._context),
            title=title,
            explanation=explanation,
            temporary=temporary,
        )
        fork = type(self)(self.project, details.id, self.runner, self._connection.own_caller)
        fork._connection.save_secret_sources(self._connection.secret_sources())
        return fork

    def rewind(self, step: int, *, explanation: str = "") -> Step:
        """Put the whole file system back as it was after a step. This is a step itself."""
        return self._call(Rewind, step=step, explanation=explanation)

    def configure(
        self,
        *,
        image: str | None = None,
        setup: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        explanation: str = "",
    ) -> Step:
        """Change the image, the set-up or the variables. The bounds stay.

        Another image or set-up is a rebuild, which keeps only the workspace and the volumes.
        """
        now = self.inspect()
        is_new_image = image is not None and image != now.config.image
        return self._call(
            Reconfigure,
            image_name=image if is_new_image else now.config.image,
            image=self._provide_image(image) if is_new_image else now.image,
            setup=now.config.setup if setup is None else setup,
            variables=now.config.env if env is None else env,
            explanation=explanation,
        )

    def install(self) -> list[Step]:
        """Run the `install` commands, each as a step. Raises `SetupFailed` if one fails."""
        from hutch.sdk.updates import install

        return install(self._connection)

    def apply_config(self, *, explanation: str = "") -> list[Step]:
        """Give it the project's present config, and keep its work. Only the user can.

        Returns the steps that this took. A rebuild keeps only the workspace and the volumes.
        """
        from hutch.sdk.updates import apply_config

        return apply_config(self._connection, explanation)

    def checkpoint(self, destination: str) -> str:
        """Write the whole file system as an OCI image, less every file that holds a secret.

        `destination` is a name in a registry, `FILE.tar` or `oci:DIR`. Returns a name that
        `image` accepts, with the digest if it is in a registry.
        """
        from hutch.client.images.checkpoints import checkpoint

        return checkpoint(self._connection, destination)

    def delete(self, *, force: bool = False) -> None:
        """Remove the environment. The records of merged work stay until they are pruned.

        Without `force`, `UnmergedWork` names whatever would be lost, and nothing is removed.
        """
        from hutch.sdk.deletion import delete

        delete(self._connection, force=force)

    # Review

    def changes(self, step: int | None = None) -> "Changes":
        """The work that the user has not merged or applied yet, now or after a step."""
        from hutch.sdk.changes import Changes

        return Changes(self._connection, step)

    def diff(self, *, stat: bool = False, color: bool = False) -> str:
        """The work that the user has not merged or applied yet, as a unified diff."""
        return self.changes().diff(stat=stat, color=color)

    def merge(
        self,
        *,
        squash: bool = False,
        rebase: bool = False,
        check: bool = False,
        message: str | None = None,
        hooks: bool = False,
        allow_markers: bool = False,
        allow_secrets: bool = False,
    ) -> "MergeResult":
        """Commit the work on the user's current branch. Their uncommitted edits are kept.

        With `check`, only if the merged files pass the project's checks.
        """
        return self.changes().merge(
            squash=squash,
            rebase=rebase,
            check=check,
            message=message,
            hooks=hooks,
            allow_markers=allow_markers,
            allow_secrets=allow_secrets,
        )

    def apply(
        self, paths: "Paths | None" = None, *, hooks: bool = False, allow_secrets: bool = False
    ) -> "MergeResult":
        """Stage the work, or chosen paths of it, in the user's checkout."""
        return self.changes().apply(paths, hooks=hooks, allow_secrets=allow_secrets)

    def checkout(
        self,
        branch: str | None = None,
        *,
        worktree: str | os.PathLike[str] | None = None,
        hooks: bool = False,
    ) -> str:
        """Switch the user's checkout to a branch with the work. Returns the branch's name.

        With `worktree`, a linked worktree in that folder is switched instead, and added if need be.
        """
        from hutch.sdk.checkout import checkout

        return checkout(self._connection, branch, worktree, hooks)

    def sync(
        self, ref: str | None = None, *, rebase: bool = False, explanation: str = ""
    ) -> list[Step]:
        """Bring in the user's newer commits: a step for each ref that has some.

        By default they come from the environment's checkouts and from the branch it started from.
        It is a git merge inside, or with `rebase` a rebase. A conflict stops it there, and is
        listed in the step's `details["conflicts"]`. If the inputs of `install` changed, it runs
        again. Should that fail, the sync stays and `SetupFailed` is raised. If the environment had
        the commits already and only `install` was due, the steps are those of `install`.
        """
        from hutch.sdk.sync import sync

        return sync(self._connection, ref, explanation, rebase=rebase)

    def has_unmerged_work(self) -> bool:
        """Whether deleting the environment would lose changes to the project's files."""
        from hutch.sdk.deletion import has_unmerged_work

        return has_unmerged_work(self._connection)

    # Records. `Records` adds log, log_text, step, output and patch.

    def steps(self, first: int = 0, last: int | None = None) -> Iterator[Step]:
        """Oldest first. A record that is damaged, or too new, has the kind `unreadable`."""
        check_range(first, last)
        yield from self._connection.steps(first, last)

    def follow(self, first: int = 0) -> Iterator[Step]:
        """The steps so far, then each new one, until the environment is deleted."""
        from hutch.sdk.watcher import follow_steps

        check_range(first, None)
        return follow_steps(self._connection, first)

    def attachment(self, step: int, name: str) -> bytes:
        """A step's `stdout`, `stderr` or `stdin`; empty if it has none."""
        return self._connection.attachment(step, name)

    def why(self, path: str, *, step: int | None = None) -> "Origin":
        """How a file came to be, now or after a step. A relative path starts at the workspace."""
        from hutch.records.why import trace

        return trace(self._connection, path, step)

    def replay(
        self,
        *,
        last: int | None = None,
        on_ref: str | None = None,
        keep: bool = False,
        name: str | None = None,
        keep_going: bool = False,
        fresh: bool = False,
        confirm: Callable[[str], bool] | None = None,
        on_step: "Callable[[ReplayedStep], object] | None" = None,
    ) -> "Replay":
        """Run the steps again in a clean environment, up to the first whose result differs.

        A step that wrote to the outside runs only if `confirm` agrees to the question that it is
        given. The new environment is thrown away, unless `keep` or `name` is given.
        """
        from hutch.records.replay.run import replay
        from hutch.sharing.trust import require_trusted

        require_trusted(self._connection)
        if last is not None:
            self.step(last)  # Raises if there is no such step.
        return replay(
            self,
            self._create,
            last=last,
            on_ref=on_ref,
            keep=keep or name is not None,
            name=name,
            keep_going=keep_going,
            fresh=fresh,
            confirm=confirm or (lambda question: False),
            on_step=on_step or (lambda step: None),
        )

    def promote(self) -> "Proposal":
        """Propose the steps that changed the system as set-up. `prove` and `write` follow."""
        from hutch.records.promotion.proposal import propose
        from hutch.sharing.trust import require_trusted

        require_trusted(self._connection)
        return propose(self, self._create)

    def report(self) -> str:
        """The timeline and the diffs as one self-contained HTML page."""
        from hutch.records.report import render_report
        from hutch.sharing.secrets import scrubbed

        env = self._connection
        steps = list(env.steps(leaving=True))
        return render_report(self, self.inspect(), steps, self.diff(), lambda it: scrubbed(env, it))

    def push(
        self,
        remote: str | None = None,
        *,
        checkpoint: str | None = None,
        force: bool = False,
        hooks: bool = False,
        allow_secrets: bool = False,
        confirm: Callable[[str], bool] | None = None,
    ) -> "PushResult":
        """Send branch, records and config to a git remote, and the file system to `checkpoint`.

        The user's prompts and uncommitted files are sent only if `confirm` agrees to the question.
        """
        from hutch.sharing.push import push

        upload = (lambda: self.checkpoint(checkpoint)) if checkpoint else None
        return push(
            self._connection,
            remote,
            upload,
            force=force,
            hooks=hooks,
            allow_secrets=allow_secrets,
            confirm=confirm,
        )

    def pull_request(
        self,
        *,
        title: str | None = None,
        body: str | None = None,
        commits: bool = False,
        base: str | None = None,
        branch: str | None = None,
        remote: str | None = None,
        program: str | None = None,
        draft: bool = False,
        checks: bool = True,
        dry_run: bool = False,
        hooks: bool = False,
        allow_markers: bool = False,
        allow_secrets: bool = False,
    ) -> "PullRequest":
        """Push the work, and open or update a request with `gh` or `glab`.

        The work is one commit, or with `commits` the agent's own. `body` replaces the description.
        """
        from hutch.sdk.checks import check
        from hutch.sdk.fetching import own_commits, require_resolved
        from hutch.sharing.pull_requests import fetch_work, prepare, submit

        check_type("body", body, str | None)
        env = self._connection
        work = fetch_work(env)
        require_resolved(env, work, allow_markers=allow_markers)
        run_checks = partial(check, env, branch=work, allow_markers=allow_markers)
        request = prepare(
            env,
            work,
            own_commits(env, work, allow_secrets) if commits else None,
            title=title,
            body=body,
            base=base,
            branch=branch,
            run_checks=run_checks if checks else None,
            allow_secrets=allow_secrets,
        )
        return request if dry_run else submit(env, work, request, remote, program, draft, hooks)

    # Oversight

    def assign(self, assigned: bool = True) -> None:
        """Let agents whose server runs with `--own` open it, although they did not create it."""
        self._call(SetAssigned, assigned=bool(assigned))

    def pause(self) -> None:
        """Refuse the agent's calls until `resume`. A command under way runs to its end.

        An agent that runs inside is stopped at once, with its commands.
        """
        self._call(SetPaused, paused=True)

    def resume(self) -> None:
        """Let the agent go on after `pause`."""
        self._call(SetPaused, paused=False)

    def say(self, text: str) -> Step:
        """Leave a message, which the agent gets with its next result. `notes` say if it cannot."""
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput("there is nothing to say", hint="Give the message as text.")
        return self._call(Say, text=text)

    def comment(self, comments: Iterable[Comment], message: str = "") -> Step:
        """Send comments on lines of the work as it is now. See `Changes.comment`."""
        return self.changes().comment(comments, message)

    def comments(self) -> "list[SentComments]":
        """The comments that were sent, oldest first, each batch with the agent's later steps."""
        from hutch.sdk.comments import sent_comments

        return sent_comments(self.steps())

    def terminal(self, command: str | Sequence[str] = (), *, explanation: str = "") -> Step:
        """Attach this process's terminal to a shell inside. Changes made there become a step."""
        from hutch.sdk.terminal import attach

        return attach(self._connection, make_command(command), explanation=explanation)

    def wait(self, *until: Status, timeout: float | None = None) -> Status:
        """The next status other than `working`, or the first that is one of `until`."""
        from hutch.sdk.watcher import wait_for_status

        return wait_for_status(self._connection, until, timeout)

    def check(
        self, checks: Mapping[str, str] | None = None, *, step: int | None = None
    ) -> list[Check]:
        """Run the user's checks, or `checks`, on what a merge would land, and record the results.

        They run in a clean environment, which is then thrown away.
        """
        from hutch.sdk.checks import check

        return check(self._connection, checks, step=step)

    # Network rules and budgets

    def allow(self, *rules: str, explanation: str = "") -> Network:
        """Let the environment reach more hosts, at once. Only the user can."""
        if not rules or not all(isinstance(rule, str) for rule in rules):
            raise InvalidInput("`allow` takes one or more rules, such as example.com:443")
        if self.caller.is_person:
            self._connection.supply_mirrors()
        return self._call(AllowHosts, rules=rules, explanation=explanation)

    def network_log(self) -> list[tuple[int | None, NetworkAttempt]]:
        """Every attempt with its step's number, which is None if no step holds it yet."""
        return self._connection.network_log()

    def lock_network(self, *, write: bool = True) -> list[str]:
        """Make the hosts that this environment reached the project's allow list."""
        from hutch.sdk.allow_list import lock_network

        return lock_network(self._connection, write=write)

    def budget(self) -> Balance:
        """The limits that the environment shares with its forks, and what they have spent."""
        return self._call(ReadBudget)

    def set_budget(
        self,
        *,
        steps: int | None = None,
        minutes: float | None = None,
        tokens: int | None = None,
        usd: float | None = None,
        requests: Mapping[str, int] | None = None,
    ) -> Balance:
        """Give these limits new totals, and leave the others. Only the user can."""
        limits = Budget(
            steps=steps, minutes=minutes, tokens=tokens, usd=usd, requests=dict(requests or {})
        )
        for limit in (steps, minutes, tokens, usd, *limits.requests.values()):
            if limit is not None and not (isinstance(limit, int | float) and 0 <= limit < math.inf):
                raise InvalidInput(f"a budget is a number from 0 up, not {limit!r}")
        return self._call(SetBudget, limits=limits)

    def _call(self, kind: type[EnvironmentRequest[Reply]], /, **fields: Any) -> Reply:
        return self._connection.call(self._connection.request(kind, **fields))

    def _create(self, title: str = "", **options: Any) -> "Environment":
        """Another environment of the same project. The options are those of `Project.create`."""
        from hutch.sdk.creation import create_environment

        created = create_environment(self._context, title, **options)
        return Environment(self.project, created.id, created.runner)

    def _provide_image(self, name: str | None) -> str:
        from hutch.client.images.resolve import provide_image

        return provide_image(self._context, self.runner, name, chosen_in=self._connection)

    def _process(self, name: str) -> ProcessInfo:
        return next(process for process in self.processes() if process.name == name)

    def _with_all_files(self, step: Step) -> Step:
        from hutch.records.file_lists import with_all_files

        return with_all_files(step, self._connection)

    def _visible_tree(self, commit: str) -> str:
        from hutch.sdk.fetching import without_hidden_changes

        return without_hidden_changes(self._connection, commit)


def connection_of(env: Environment) -> EnvironmentConnection:
    """For library code above the SDK that sends requests of its own. Not for front ends."""
    return env._connection
