"""How one step's command starts: its shell, user, folder and variables, and the record of those."""

import os
from contextlib import suppress
from dataclasses import replace

import msgspec

from hutch.core.exact_command import ATTACHMENT, ExactCommand
from hutch.core.records import MOST_LISTED, Process
from hutch.core.text import path_text, size_text, valid_text
from hutch.errors import ConfigError, Error, InvalidInput
from hutch.wire.messages.commands import Run, Start
from hutch.wire.messages.logins import Login
from hutch.worker.environments import env_probe, persistence, programs, users
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import ShellState
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.layers.root import Root
from hutch.worker.sandbox.job import Job
from hutch.worker.sandbox.launcher import NO_FOLDER
from hutch.worker.sandbox.runtime import Program, User
from hutch.worker.sandbox.sandbox import Sandbox


class Invocation:
    def __init__(
        self, env: Environment, pending: PendingStep, request: Run | Start, *, foreground: bool
    ) -> None:
        self._env = env
        self._pending = pending
        self._request = request
        self._command = request.command
        self._reports = foreground and request.command.persistent
        self._state = ShellState()
        self._base: dict[str, str] = {}
        self._given: list[str] = []
        self._started: list[str] = []
        self._probe_processes: list[Process] = []
        self._report: persistence.Report | None = None

    def program(self, sandbox: Sandbox) -> Program:
        env, command, root = self._env, self._command, sandbox.overlay.root
        resources, recipe, finder = env.resources, env.recipe, programs.Finder(root)
        fresh = resources.program(
            msgspec.structs.replace(command, variables={}),
            recipe.image,
            self._user(root),
            recipe.variables,
            finder=finder,
            terminal=self._request.terminal,
            has_input=isinstance(self._request, Run) and self._request.has_input,
            is_login=(is_login := isinstance(self._request, Login)),
        )
        if is_login:  # Editors start their terminals from it.
            name = finder.shell(env.metadata.config.shell, fresh.variables)
            login_shell = finder.find(name, fresh.variables, "/") or name
            fresh = replace(fresh, variables={"SHELL": login_shell} | fresh.variables)
        fresh = fresh if command.user else self._probed(sandbox, fresh)
        self._base = fresh.variables
        program = self._resumed(fresh, root) if command.persistent else fresh
        program = replace(program, variables=program.variables | command.variables)
        programs.check_names(command.variables)
        is_chosen_here = command.script is not None and not command.argv
        self._describe(program.argv[-3:] if is_chosen_here else command.argv, program.cwd)
        self._given = self._started = program.argv
        if not persistence.is_script(program.argv):
            self._reports = False
            return program
        if self._reports and (container := resources.container(sandbox, program)):
            with suppress(OSError, Error):  # A command can fill or spoil /dev.
                self._report = persistence.Report(container, program, self._state, self._base)
                program = self._report.program
        # By its path, since a script may have changed PATH, and each try along it stops for the
        # record of processes. The last word keeps `$0` as it was.
        shell, _, script = program.argv
        searched = (fresh.variables | command.variables, fresh.variables)
        paths = (finder.find(shell, each, program.cwd) for each in searched)
        if path := next(filter(None, paths), None):
            program = replace(program, argv=[path, "-c", script, shell])
        self._started = program.argv
        return program

    def next_shell_state(self, job: Job) -> ShellState:
        """What the next persistent command starts with. Call it once this one has ended."""
        state = self._reported_state(job) if self._reports else self._env.state.shell
        self.note_folder(state)
        return state

    def note_folder(self, state: ShellState) -> None:
        if self._command.persistent and state.folder:
            self._pending.details["folder"] = valid_text(os.fsdecode(state.folder))

    def restore_argv(self, processes: list[Process]) -> None:
        """Show the script's shell as it was asked for, without what was added here."""
        started, self._started = self._started, self._given
        if started != self._given and processes and processes[0].argv[:2] == started[:2]:
            added = started[2].removesuffix(self._given[2])
            script = [word.removeprefix(added) for word in processes[0].argv[2:3]]
            processes[0] = Process([*self._given[:2], *script])
        processes += self._probe_processes[: max(0, MOST_LISTED - len(processes))]
        self._probe_processes = []

    def close(self) -> None:
        if self._report:
            self._report.close()

    def _user(self, root: Root) -> User:
        env = self._env
        if not self._command.user:
            user = env.resources.user(env.metadata, env.state)
            if user.name == "root" or (user.home != "/" and root.is_folder(user.home)):
                return user
            # An earlier release made environments whose user has no home.
            return users.provide_user(env.metadata.config.user or env.image.user, root)
        try:
            return users.provide_user(self._command.user, root)
        except ConfigError as error:
            raise InvalidInput(error.message, hint=error.hint) from None

    def _probed(self, sandbox: Sandbox, fresh: Program) -> Program:
        """The shell is asked again only when one of its start-up files has changed."""
        env, root = self._env, sandbox.overlay.root
        if not (files := env_probe.start_up_files(env.metadata.config, root, fresh.user.home)):
            return fresh
        key, known = (env.state.recipe, files), env.live.probed
        if known is None or known[0] != key:
            probed = env_probe.probe(env.resources, sandbox, env.config, fresh)
            known = env.live.probed = key, probed
            self._probe_processes = probed.processes
            self._pending.notes.extend(filter(None, [probed.note]))
        return known[1].applied_to(fresh)

    def _resumed(self, fresh: Program, root: Root) -> Program:
        state, start = self._env.state.shell, self._env.metadata.config.start_folder
        folder = os.fsdecode(state.folder) or start
        if state.folder and not programs.may_be_folder(root, folder):
            self._pending.notes.append(
                f"The folder {path_text(folder)} is gone, so the command started from {start}."
            )
            state, folder = msgspec.structs.replace(state, folder=b""), start
        self._state = state
        cwd = programs.folder_for(self._command, folder)
        # PWD keeps the name by which the folder was reached, if that was through a link.
        variables = persistence.applied(state, fresh.variables) | {"PWD": cwd}
        return replace(fresh, cwd=cwd, variables=variables)

    def _reported_state(self, job: Job) -> ShellState:
        env, old, notes = self._env, self._state, self._pending.notes
        if job.ended_by or env.is_deleted:
            return old
        hidden = env.policy.scrubber.secrets()
        new = self._report.next_state(hidden) if self._report else None
        if self._command.user:
            # What another user's shell exports, such as its PATH, would not suit the next command.
            if new and (new.folder, new.variables) != (old.folder, old.variables):
                notes.append(
                    "The change of folder or variables was not kept, because the command ran with "
                    "`user`. Make it in a command without `user`."
                )
            return env.state.shell
        if new is None:
            if job.exit_code == NO_FOLDER:  # Or no command could ever leave a forbidden folder.
                return msgspec.structs.replace(old, folder=b"")
            notes.append(
                "Any change of folder or variables was not kept, because the shell was killed, "
                "ran `exec` or set its own EXIT trap."
            )
            return old
        if persistence.size_of(new) > persistence.MAX_KEPT_BYTES:
            most = size_text(persistence.MAX_KEPT_BYTES)
            notes.append(f"The exported variables were not kept, because they take over {most}.")
            new = ShellState(new.folder[:4096], old.variables, new.definitions)
        if len(new.definitions) > persistence.MAX_DEFINITIONS_BYTES:
            most = size_text(persistence.MAX_DEFINITIONS_BYTES)
            notes.append(f"The shell's functions were not kept, because they take over {most}.")
            new = ShellState(new.folder, new.variables, old.definitions)
        is_home = new.folder == os.fsencode(env.metadata.config.start_folder)
        return msgspec.structs.replace(new, folder=b"") if is_home else new

    def _describe(self, argv: list[str], folder: str) -> None:
        """Kept variables are left out: they may hold secrets, and a replay makes them again."""
        command, pending = self._command, self._pending
        cwd = folder if self._state.folder else command.cwd
        shown, exact = ExactCommand(argv, cwd, command.variables).for_record()
        pending.record.argv, details = shown.argv, pending.details
        if exact:
            pending.attachments[ATTACHMENT] = exact
        if shown.variables:
            details["variables"] = shown.variables
        if shown.cwd:
            details["cwd"] = shown.cwd
        if command.timeout:
            details["timeout"] = command.timeout
        if command.is_install:
            details["is_install"] = True
        if command.use_entrypoint:
            details["use_entrypoint"] = True
        if command.user:
            details["user"] = command.user
        if command.persistent:
            details["persistent"] = True
