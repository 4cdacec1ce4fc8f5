"""Taking an environment from a git remote.

A pull makes one that can be read and merged but runs nothing: the workspace with a minimal config.
`hutch trust` then builds it again with the config and the file system that it came with.
A pull into an environment that was trusted before is in `forward`.
"""

import posixpath
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
import tomlkit
from msgspec.structs import replace

from hutch.client.config import capped
from hutch.client.config.grants import grants
from hutch.client.config.validation import check_pulled
from hutch.client.connection.environment import EnvironmentConnection
from hutch.client.connection.project import ProjectContext, list_environments
from hutch.client.git import transfer
from hutch.client.git.repository import Repository
from hutch.client.images.resolve import provide_image
from hutch.core.config import Config, Mount, Network
from hutch.core.environments import Base
from hutch.core.names import check_name, pick_name
from hutch.core.records import Step, StepKind
from hutch.core.scratch import require_repository
from hutch.core.summaries import short_list
from hutch.core.text import one_line
from hutch.errors import Error, NotFound
from hutch.records.protocols import CreateEnvironment, EnvironmentLike
from hutch.records.replay.initial_state import initial_config, install_options
from hutch.records.replay.replayer import Replayer
from hutch.records.replay.run import discard, pinned_image, with_confirmed_mounts
from hutch.records.stored import StoredRecords, newest_step
from hutch.sharing.forward import move_forward, report_unexpected_changes
from hutch.sharing.manifest import Manifest, fetched_manifest
from hutch.sharing.remotes import choose_remote, move_large_files, without_login
from hutch.sharing.trust import (
    PendingTrust,
    read_pending_trust,
    remove_pending_trust,
    write_pending_trust,
)
from hutch.wire.messages.records import Adopt, TrustSteps

_UNSHOWN_DETAILS = {"timeout", "ignored", "agent_program", "follows", "folder", "left_running"}
"""These do not change what a command does when it runs again."""
_Mounts = tuple[Mount, ...]


def pull(
    project: ProjectContext,
    create: CreateEnvironment,
    id: str,
    *,
    remote: str | None = None,
    name: str | None = None,
    runner: str | None = None,
) -> EnvironmentConnection:
    """Fetch what `Environment.push` sent. It runs nothing until the user has trusted it."""
    require_repository(project.id, "pulling")
    repository = project.repository
    remote = choose_remote(repository, remote)
    id = _find(repository, remote, check_name(id))
    name = check_name(name or id)
    runners = {summary.id: summary.runner for summary in list_environments(project)[0]}
    runner = runners.get(name, runner)
    project.progress(f"Fetching {id}")
    with fetched_manifest(repository, remote, id) as manifest:
        move_large_files(repository, "fetch", remote, manifest.commit)
        if name in runners:
            env = EnvironmentConnection(project, name, runners[name])
            pending = read_pending_trust(env)
            # One that was never trusted has no work of the user's, and is simply replaced.
            if pending is None or pending.trusted_step is not None:
                move_forward(env, id, manifest, remote)
                return env
        minimal = capped(Config(network=Network(mode="off"), runner=runner))
        seed = create(config=minimal, base=manifest.base, temporary=True)
        env = _adopt(seed, name, manifest, remote, untrusted=True)
    write_pending_trust(env, manifest, remote)
    return env


@dataclass(frozen=True)
class PulledEnvironment:
    """A pulled environment that awaits `hutch trust`."""

    env: EnvironmentLike
    pending: PendingTrust
    create: CreateEnvironment
    restore: Callable[[Config, Base, str], EnvironmentLike]
    """Makes a temporary environment from a checkpoint, with all of that one's workspace."""
    fork: Callable[[EnvironmentConnection, int], EnvironmentLike]
    """Makes a temporary fork of a step, with read-only mounts."""

    @property
    def id(self) -> str:
        return self.env.id

    @property
    def _project(self) -> ProjectContext:
        return self.env._connection.project

    @property
    def _runner(self) -> str:
        return self.env._connection.runner

    def describe(self) -> str:
        """All that trusting it allows, taken from the same data that is then used."""
        manifest, log = self.pending.manifest, self._log()
        remote = without_login(self.pending.remote)
        title = f" ({one_line(manifest.title)})" if manifest.title else ""
        lines = [f"{self.id}{title} was pulled from {remote}."]
        if (trusted := self.pending.trusted_step) is None:
            lines += self._config_lines("It was made with this config:", initial_config(log[0]))
        else:
            log = log[trusted + 1 :]
            lines.append(f"It keeps its config, and has new steps after step {trusted}.")
            if files := sorted({one_line(each.path) for step in log for each in step.files}):
                lines.append(f"Their records list changes to {short_list(files, 10)}.")
        if manifest.checkpoint:
            lines += self._config_lines(
                "It would be built from its checkpoint:", self._checkpoint_config()
            )
        ran = [f"  {step.step:>3}  {one_line(text)}" for step in log if (text := _action(step))]
        if ran:
            lines += ["A replay would run:", *ran]
        return "\n".join(lines)

    def trust(self) -> None:
        """Build its file system from the checkpoint, or else by replay."""
        if self.pending.trusted_step is None:
            seed, mounts = self._from_checkpoint() or self._by_replay()
            manifest, remote = self.pending.manifest, self.pending.remote
            _adopt(seed, self.id, manifest, remote, untrusted=False, mounts=mounts)
        else:
            self._trust_new_steps(self.pending.trusted_step)
        remove_pending_trust(self.env._connection)

    def _trust_new_steps(self, since: int) -> None:
        env, log, record = self.env._connection, self._log(), self.pending.manifest.record
        try:
            seed = self.fork(env, since)
        except NotFound as error:
            env.call(env.request(TrustSteps, record=record, seed=None))
            env.project.progress(f"Note: only the tracked files came, as {error.message}")
            return
        try:
            self._replay(log, seed, since)
            report_unexpected_changes(env, seed._connection, log[since + 1 :], since)
            env.call(env.request(TrustSteps, record=record, seed=seed.id))
        finally:
            discard(seed)

    def _from_checkpoint(self) -> tuple[EnvironmentLike, _Mounts] | None:
        project, manifest = self._project, self.pending.manifest
        if not manifest.checkpoint:
            return None
        try:
            image = provide_image(project, self._runner, manifest.checkpoint, is_pulled=True)
        except Error as error:
            project.progress(f"Replaying, as the checkpoint cannot be had: {error.message}")
            return None
        config = self._localized(self._checkpoint_config())
        return self.restore(config, manifest.base, image), config.mounts

    def _by_replay(self) -> tuple[EnvironmentLike, _Mounts]:
        project, log = self._project, self._log()
        config, notes = self._localized(initial_config(log[0])), list[str]()
        read_only = with_confirmed_mounts(config, lambda question: False, notes)
        seed = self._create(read_only, pinned_image(project, config, log[0], notes, is_pulled=True))
        for note in notes:
            project.progress(f"Note: {note}")
        try:
            self._replay(log, seed)
        except BaseException:
            discard(seed)
            raise
        return seed, config.mounts

    def _replay(self, log: list[Step], seed: EnvironmentLike, since: int = 0) -> None:
        replayer = Replayer(
            self.env,
            log,
            seed,
            on_other_commit=False,
            confirm=lambda question: False,
            last_pulled=len(log),
        )
        for done in replayer.run(since):
            shown = filter(None, (short_list(done.differences, 3), *done.notes))
            notes = one_line("".join(f"; {each}" for each in shown))
            self._project.progress(f"Step {done.step}: {one_line(done.command, 60)}{notes}")

    def _create(self, config: Config, image: str) -> EnvironmentLike:
        base = self.pending.manifest.base
        options = install_options(self._log()[0])
        return self.create(config=config, base=base, image_id=image, temporary=True, **options)

    def _log(self) -> list[Step]:
        return StoredRecords(self._project, self.id, self.pending.manifest.record).log()

    def _checkpoint_config(self) -> Config:
        manifest = self.pending.manifest
        container = replace(manifest.config.container, features=())
        config = replace(manifest.config, image=manifest.checkpoint, container=container)
        return replace(config, setup=(), install=(), caches=())

    def _localized(self, config: Config) -> Config:
        """The config within this user's limits, on this runner, and without missing mounts."""
        check_pulled(config)
        for service in config.services.values():
            # The creation would take any stored image with the digest that a name ends in.
            provide_image(self._project, self._runner, service.image, is_pulled=True)
        is_local = self._runner == "local"
        mounts = tuple(each for each in config.mounts if is_local and posixpath.exists(each.source))
        for mount in set(config.mounts) - set(mounts):
            self._project.progress(f"Note: {mount.source} is not here, and is not mounted")
        return capped(replace(config, runner=self._runner, mounts=mounts))

    def _config_lines(self, heading: str, config: Config) -> Iterator[str]:
        # `added` only says where parts of `env` and `install` came from.
        config = replace(config, runner=None, container=replace(config.container, added=None))
        settings = msgspec.json.decode(msgspec.json.encode(config))
        text = tomlkit.dumps({key: value for key, value in settings.items() if value}).strip()
        yield heading
        yield from (f"  {line}" for line in (text or "(the defaults)").split("\n"))
        if granted := grants(config, self._project.root):
            yield "These reach your machine:"
            yield from (f"  {line}" for line in granted)


def _action(step: Step) -> str:
    """What a replay does, which need not be what the record's `command` says."""
    details = msgspec.json.encode(step.details).decode() if step.details else ""
    if step.kind in (StepKind.COMMAND, StepKind.BACKGROUND) and step.argv is not None:
        is_script = len(step.argv) == 3 and step.argv[:2] in (["sh", "-c"], ["bash", "-c"])
        command = step.argv[2] if is_script else shlex.join(step.argv)
        options = "; ".join(
            f"{key.replace('_', ' ')}{_option_text(value)}"
            for key, value in step.details.items()
            if value and key not in _UNSHOWN_DETAILS
        )
        return f"{command} ({options})" if options else command
    changes_bounds = step.kind in (StepKind.CONFIG, StepKind.SERVICE) or "bounds" in step.details
    return f"{step.kind} {details}" if changes_bounds else ""


def _option_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{name}={each}" for name, each in value.items()]
    words = value if isinstance(value, list | tuple) else [value]
    return "" if value is True else f": {shlex.join(map(str, words))}"


def _find(repository: Repository, remote: str, wanted: str) -> str:
    listing = repository.git("ls-remote", "--", remote, "refs/hutch/shared/*/manifest")
    names = [line.split("/")[-2] for line in listing.split("\n") if line]
    try:
        return check_name(pick_name(wanted, names))
    except NotFound:
        raise NotFound(
            f"{remote} has no environment {wanted!r}",
            hint=f"It has: {short_list(names, 20)}." if names else "`hutch push` sends one there.",
        ) from None


def _adopt(
    seed: EnvironmentLike,
    name: str,
    manifest: Manifest,
    remote: str,
    *,
    untrusted: bool,
    mounts: _Mounts = (),
) -> EnvironmentConnection:
    """Make the environment `name` from the seed's files and the pulled history; delete the seed."""
    source = seed._connection
    repository = source.project.repository
    try:
        for commit in (manifest.commit, manifest.record):
            transfer.send_commit(repository, source.worker, commit)
        request = source.request(
            Adopt,
            name=name,
            title=manifest.title,
            commit=manifest.commit,
            record=manifest.record,
            step=newest_step(repository, manifest.record),
            untrusted=untrusted,
            mounts=mounts,
            remote=without_login(remote),
        )
        env = EnvironmentConnection(source.project, source.call(request).id, source.runner)
        env.save_secret_sources(source.secret_sources())
    finally:
        discard(seed)
    transfer.fetch(repository, env.worker, env.id)
    return env
