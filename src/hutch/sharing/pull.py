"""Taking an environment from a git remote.

A pull makes one that can be read and merged but runs nothing: the workspace on a bare config.
`hutch trust` then builds it again with the config and the file system that it came with.
"""

import posixpath
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import tomlkit
from msgspec.structs import replace

from hutch.client.config import capped
from hutch.client.config.grants import grants
from hutch.client.git import transfer
from hutch.client.git.repository import Repository
from hutch.client.host.access import inherit_grant
from hutch.client.images.resolve import provide_image
from hutch.core.config import Config, Network
from hutch.core.environments import Base
from hutch.core.names import check_name, pick_name
from hutch.core.records import Step
from hutch.core.text import one_line
from hutch.errors import AlreadyExists, Damaged, Error, NotFound
from hutch.records.reader import StoredRecords, newest_step
from hutch.records.replay.replayer import Replayer
from hutch.records.replay.session import discard, pinned_image
from hutch.records.replay.start import first_config
from hutch.sdk.environment import Environment
from hutch.sharing.manifest import (
    MANIFEST_FILE,
    Arrival,
    Manifest,
    arrival_path,
    decode_manifest,
    read_arrival,
    shared_refs,
)
from hutch.sharing.remotes import choose_remote, move_large_files, without_login
from hutch.util.files import save_file
from hutch.wire.messages.records import Adopt

if TYPE_CHECKING:
    from hutch.sdk.project import Project


def pull(
    project: "Project",
    id: str,
    *,
    remote: str | None = None,
    name: str | None = None,
    runner: str | None = None,
) -> Environment:
    """Fetch what `Environment.push` sent. It runs nothing until the user has trusted it."""
    repository = project.repository
    remote = choose_remote(repository, remote)
    id = _find(repository, remote, check_name(id))
    name = check_name(name or id)
    if name in {summary.id for summary in project.list()}:
        present = project.get(name)
        if not read_arrival(present):
            raise AlreadyExists(
                f"there is an environment {name!r} already",
                hint=f"Pull it beside that one: `hutch pull {id} --name OTHER`.",
            )
        runner = present.runner
    incoming = f"refs/hutch/incoming/{name}"
    project.progress(f"Fetching {id}")
    fetch = ("-c", "fetch.fsckObjects=true", "fetch", "--no-tags", "--no-write-fetch-head", "--")
    try:
        repository.run(*fetch, remote, f"+{shared_refs(id)[2]}:{incoming}")
        manifest = _read_manifest(repository, incoming)
        move_large_files(repository, "fetch", remote, manifest.commit)
        bare = capped(Config(network=Network(mode="off"), runner=runner))
        seed = project.create(config=bare, base=_base(manifest), temporary=True)
        env = _adopt(seed, name, manifest, remote, untrusted=True)
    finally:
        repository.run("update-ref", "-d", incoming)
    arrival = Arrival(manifest=manifest, remote=remote, created=env.inspect().created)
    save_file(arrival_path(project, name), msgspec.json.encode(arrival))
    return env


def awaiting_trust(project: "Project") -> list["Pulled"]:
    if not any(arrival_path(project, "any").parent.glob("*.json")):
        return []
    arrivals = ((env, read_arrival(env)) for env in project.environments())
    return [Pulled(env, arrival) for env, arrival in arrivals if arrival]


@dataclass(frozen=True)
class Pulled:
    env: Environment
    arrival: Arrival

    @property
    def id(self) -> str:
        return self.env.id

    def describe(self) -> str:
        """All that trusting it allows, taken from the same data that is then used."""
        manifest, log = self.arrival.manifest, self._log()
        lines = [f"{self.id} ({one_line(manifest.title)}) was pulled from {self.arrival.remote}."]
        lines += self._config_lines("It was made with this config:", first_config(log[0]))
        if manifest.checkpoint:
            lines += self._config_lines("It would be built from its checkpoint:", self._restored())
        ran = [f"  {step.step:>3}  {one_line(text)}" for step in log if (text := _action(step))]
        if ran:
            lines += ["A replay would run:", *ran]
        return "\n".join(lines)

    def trust(self) -> None:
        """Build its file system from the checkpoint, or else by replay."""
        project, manifest = self.env.project, self.arrival.manifest
        seed = self._from_checkpoint() or self._by_replay()
        _adopt(seed, self.id, manifest, self.arrival.remote, untrusted=False)
        arrival_path(project, self.id).unlink()

    def _from_checkpoint(self) -> Environment | None:
        project, manifest = self.env.project, self.arrival.manifest
        if not manifest.checkpoint:
            return None
        try:
            image = provide_image(project, self.env.runner, manifest.checkpoint)
        except Error as error:
            project.progress(f"Replaying, as the checkpoint cannot be had: {error.message}")
            return None
        return self._create(self._usable(self._restored()), image)

    def _by_replay(self) -> Environment:
        project, log = self.env.project, self._log()
        config, notes = self._usable(first_config(log[0])), list[str]()
        seed = self._create(config, pinned_image(project, config, log[0], notes))
        for note in notes:
            project.progress(f"Note: {note}")
        replayer = Replayer(
            self.env, log, seed, on_other_commit=False, confirm=lambda question: False
        )
        try:
            for done in replayer.repeat():
                remarks = "".join(f"; {each}" for each in (*done.differences[:3], *done.notes))
                project.progress(f"Step {done.step}: {one_line(done.command, 60)}{remarks}")
        except BaseException:
            discard(seed)
            raise
        return seed

    def _create(self, config: Config, image: str) -> Environment:
        base = _base(self.arrival.manifest)
        return self.env.project.create(config=config, base=base, image_id=image, temporary=True)

    def _log(self) -> list[Step]:
        return StoredRecords(self.env.project, self.id, self.arrival.manifest.record).log()

    def _restored(self) -> Config:
        manifest = self.arrival.manifest
        return replace(manifest.config, image=manifest.checkpoint, setup=(), install=(), caches=())

    def _usable(self, config: Config) -> Config:
        """Under this user's caps, on this runner, and without the other machine's folders."""
        if config.workdir != posixpath.normpath(f"/{config.workdir.strip('/')}"):
            raise Damaged(f"the pulled config has the workspace {config.workdir!r}")
        is_local = self.env.runner == "local"
        mounts = tuple(each for each in config.mounts if is_local and posixpath.exists(each.source))
        for mount in set(config.mounts) - set(mounts):
            self.env.project.progress(f"Note: {mount.source} is not here, and is not mounted")
        return capped(replace(config, runner=self.env.runner, mounts=mounts))

    def _config_lines(self, heading: str, config: Config) -> Iterator[str]:
        config = replace(config, runner=None)
        settings = msgspec.json.decode(msgspec.json.encode(config))
        text = tomlkit.dumps({key: value for key, value in settings.items() if value}).strip()
        yield heading
        yield from (f"  {line}" for line in (text or "(the defaults)").split("\n"))
        if reach := grants(config, self.env.project.repository.root):
            yield "These reach your machine:"
            yield from (f"  {line}" for line in reach)


def _action(step: Step) -> str:
    """What a replay does, which need not be what the record's `command` says."""
    facts = msgspec.json.encode(step.details).decode() if step.details else ""
    if step.kind in ("command", "background") and step.argv is not None:
        is_script = len(step.argv) == 3 and step.argv[:2] == ["sh", "-c"]
        is_plain = step.details.keys() <= {"timeout"}
        return f"{step.argv[2] if is_script else shlex.join(step.argv)} {'' if is_plain else facts}"
    changes_bounds = step.kind in ("config", "service") or "bounds" in step.details
    return f"{step.kind} {facts}" if changes_bounds else ""


def _find(repository: Repository, remote: str, wanted: str) -> str:
    listing = repository.git("ls-remote", "--", remote, "refs/hutch/shared/*/manifest")
    names = [line.split("/")[-2] for line in listing.split("\n") if line]
    try:
        return check_name(pick_name(wanted, names))
    except NotFound:
        raise NotFound(
            f"{remote} has no environment {wanted!r}",
            hint=f"It has: {', '.join(names[:20])}." if names else "`hutch push` sends one there.",
        ) from None


def _read_manifest(repository: Repository, ref: str) -> Manifest:
    data = repository.run("cat-file", "blob", f"{ref}:{MANIFEST_FILE}", check=False).stdout
    manifest = decode_manifest(data)
    start = _base(manifest).start
    chain = [(manifest.base_commit, start), (start, manifest.commit), (manifest.commit, ref)]
    if not all(repository.is_ancestor(*link) for link in (*chain, (manifest.record, ref))):
        raise Damaged("the pushed commits do not belong together", hint="Have it pushed again.")
    return manifest


def _base(manifest: Manifest) -> Base:
    return Base(manifest.base_ref, manifest.base_commit, manifest.base_dirty)


def _adopt(
    seed: Environment, name: str, manifest: Manifest, remote: str, *, untrusted: bool
) -> Environment:
    """Give the seed's file system the pulled history, under the lasting name."""
    repository = seed.project.repository
    try:
        for commit in (manifest.commit, manifest.record):
            transfer.send_commit(repository, seed.connection, commit)
        request = seed.request(
            Adopt,
            name=name,
            title=manifest.title,
            commit=manifest.commit,
            record=manifest.record,
            step=newest_step(repository, manifest.record),
            untrusted=untrusted,
            remote=without_login(remote),
        )
        env = Environment(seed.project, seed.call(request).id, seed.runner)
        inherit_grant(env, seed)
    finally:
        discard(seed)
    transfer.fetch(repository, env.connection, env.id)
    return env
