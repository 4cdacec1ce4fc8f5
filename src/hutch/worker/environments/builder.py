"""Building an environment's file system: image, set-up, checkout, install."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from hutch.core.devcontainer import Feature, shown
from hutch.core.output import HeadAndTail
from hutch.core.records import MOST_LISTED, EndedBy, Step
from hutch.core.scratch import is_scratch
from hutch.core.streams import Stream
from hutch.core.text import one_line, path_text
from hutch.errors import Cancelled, ConfigError, SetupFailed
from hutch.wire.channel import Channel
from hutch.wire.messages.commands import Command
from hutch.worker.environments import env_probe, features
from hutch.worker.environments.caches import Build, Caches
from hutch.worker.environments.installs import Installed
from hutch.worker.environments.journal import Metadata, Recipe, SecretPlace
from hutch.worker.environments.missing_keys import notes_on_output
from hutch.worker.environments.own_volumes import add_volumes, kept_paths
from hutch.worker.environments.pending_step import PendingStep
from hutch.worker.environments.programs import Finder
from hutch.worker.environments.read_only import protected_paths
from hutch.worker.environments.resources import Resources
from hutch.worker.environments.scaffold import scaffolded
from hutch.worker.environments.stray_files import without_strays
from hutch.worker.environments.users import find_user, with_account
from hutch.worker.environments.written_secrets import places_in
from hutch.worker.git.history import History
from hutch.worker.images.host import ProgramsUsed, without_programs
from hutch.worker.layers.archives import extract_into
from hutch.worker.layers.copier import copy_attributes, extract
from hutch.worker.layers.store import Stack
from hutch.worker.sandbox.runtime import Program, User
from hutch.worker.sandbox.sandbox import Sandbox
from hutch.worker.system import waiting

Beside = Callable[[Sandbox], AbstractContextManager[None]]
"""Keeps something running during a block, on the file system that `install` has."""

_NO_SECRETS = "without secrets"
_SHOWN_OUTPUT = 4000
_HINTS = {
    "feature": "Check its options, and that the network rules allow what it downloads.",
    "setup": "`setup` runs before the source arrives: "
    "a command that needs the repository's files belongs under `install`.",
}


class _SetUp(msgspec.Struct, frozen=True):
    """What is remembered along with the layer of a set-up."""

    secrets: str
    programs: ProgramsUsed | None = None


class Builder:
    """Makes layers for a step to build on, and changes nothing in an environment.

    Call `build_base` first. Output and processes go to the `pending` step's record. Where a method
    takes `room`, that is how many bytes its commands may write.
    """

    def __init__(
        self,
        resources: Resources,
        history: History,
        metadata: Metadata,
        recipe: Recipe,
        pending: PendingStep,
        channel: Channel,
    ) -> None:
        self.metadata = metadata
        """`build_base` fills in `objects` and `protected`."""
        self.recipe = recipe
        """`build_base` fills in `base_depth`."""
        self.secret_places: tuple[SecretPlace, ...] = ()
        """`build_base` fills in where `setup` wrote secrets."""
        self.set_up_identity: object = None
        """`build_base` fills in a name for the image and the set-up."""
        self.cache_layers: Stack = ()
        self.checkout: Stack = ()
        """`build_base` fills in these two parts of the base layers."""
        self.engine_data: Stack = ()
        """The images and volumes that Docker's engine has when `install` begins."""
        self.failure: str | None = None
        """How `install` failed, if it was told to keep a failed result."""
        self._notes_before_failure: set[str] = set()
        self._around_caches: tuple[Stack, Stack] = (), ()
        self._resources = resources
        self._history = history
        self._pending = pending
        self._channel = channel
        self._store = resources.host.layers
        self._config = metadata.config
        self._image = resources.host.images.get(recipe.image)
        self._store.retain(self._image.layers)
        self._image_name = without_programs(self._image) if self._image.is_host else recipe.image
        self.caches = Caches(self._store, history, self._image_name, self._config)
        self._user = User()

    def progress(self, line: str) -> None:
        self._channel.send(line.encode(errors="replace"), Stream.PROGRESS)

    def build_base(
        self,
        room: int | None,
        *,
        fresh: bool = False,
        fills_caches: bool = False,
        keeps_strays: bool = False,
    ) -> Stack:
        """The base layers, which environments share: image, caches, set-up and checkout."""
        metadata, config = self.metadata, self._config
        folders = [mount.to for mount in config.mounts if Path(mount.source).is_dir()]
        image = scaffolded(self._store, self._image, (config.workdir, *folders))
        installed = self._features(image, room, fresh)
        image = (*image, *installed)
        caches = () if fresh else self.caches.recall()
        set_up = self._set_up(image, caches, room, fresh, fills_caches)
        # `hutch image pull` can give an id other layers.
        below = self._image_name if self._image.is_host else self._image.layers
        self.set_up_identity = self._image_name, below, installed, set_up or self.recipe.setup
        stack = (*image, *caches, *set_up)
        stack = self._with_user(stack)
        stack = self._with_volumes(stack)
        if is_scratch(metadata.project):
            stack = self._without_checkout(stack)
        else:
            stack = self._with_checkout(stack, keeps_strays)
        stack = features.with_paths(self._store, stack, config, self._user)
        self._around_caches = image, stack[len(image) + len(caches) :]
        return self._base_with(caches)

    def base_under(self, result: Installed) -> Stack:
        """The base layers for a reused `install`. Newer caches may be built from other source."""
        self.caches.builds = [*result.builds, Build(result.tree, result.ended_ns)]
        return self._base_with(result.caches)

    def building(self, key: str, phase: str) -> AbstractContextManager[object]:
        """Wait for the creation that is making this key's layers, and keep later ones waiting."""
        reason = f"the `{phase}` that another creation is running"
        return waiting.holding(self._store.building(key), lambda: reason)

    def programs_used(self, lines: Sequence[str]) -> ProgramsUsed | None:
        """By these commands, which have just run. None unless the image is `host`."""
        started = (word for each in self._pending.record.processes for word in each.argv[:2])
        used = (*lines, *(word.rpartition("/")[2][:100] for word in started))
        scrubbed = map(self._resources.gateway.policy.scrubber.text, dict.fromkeys(used))
        return ProgramsUsed.of(self._image, scrubbed) if self._image.is_host else None

    def has_programs(self, used: ProgramsUsed | None) -> bool:
        return used.are_in(self._image, self._store) if used else not self._image.is_host

    def workspace_of(self, layers: Stack) -> Stack:
        """What those layers changed in the workspace and in volumes, as one layer."""
        return extract(self._store, layers, [self._config.workdir, *kept_paths(self._config)])

    def included_files(self, stack: Stack, archive: IO[bytes]) -> Stack:
        """A layer for the top of `stack`, with the `files.include` files of a tar archive."""
        with self._mount(stack, protected=False) as sandbox:
            with sandbox.overlay.root.at("/", self._user.ids) as root:
                extract_into(root, archive, self._config.workdir)
            changes = sandbox.close()
        return (self._store.seal(changes),) if changes else ()

    def check_mounts(self, stack: Stack) -> None:
        """Raise now if one of `mounts` cannot be made, since that would fail every step."""
        if self._config.mounts:
            self._mount(stack, protected=True).abandon()

    def install(
        self, stack: Stack, room: int | None, *, keep_failed: bool, beside: Beside | None = None
    ) -> Path | None:
        """Run `install`, and return a draft of its changes."""
        lines, user = self._config.install, self._user
        changes = self._run(
            stack, "install", lines, user, room, keep_failed=keep_failed, beside=beside
        )
        self._pending.attach_output()
        return changes

    def _with_user(self, stack: Stack) -> Stack:
        name = self._config.user or self._image.user
        try:
            stack = with_account(self._store, stack, name)
            self._user = find_user(name, self._store.view(stack))
        except ConfigError as error:
            if file := self._config.devcontainer:
                error.hint = f"Add it to the image, or choose another `remoteUser` in {file}."
            raise
        return stack

    def _hint(self, phase: str) -> str:
        if phase != "install":
            return _HINTS[phase]
        place = "under `install` in the project's config"
        if file := self._config.devcontainer:
            place = f"in {file}, under onCreateCommand, updateContentCommand or postCreateCommand"
        return f"Fix it {place}. `hutch create --keep-failed` keeps the environment, to look into."

    def _with_volumes(self, stack: Stack) -> Stack:
        if not self._config.volumes:
            return stack
        with self._resources.new_sandbox(stack, []) as sandbox:
            with sandbox.overlay.root.at("/", self._user.ids) as root:
                add_volumes(root, self._config)
            changes = sandbox.close()
        return (*stack, self._store.seal(changes)) if changes else stack

    def explained_failure(self, step: Step) -> str:
        """`failure`, with the notes that recording its step added, such as on a refused host."""
        later = (note for note in step.notes if note not in self._notes_before_failure)
        return "\n".join([self.failure or "", *later])

    def _with_checkout(self, stack: Stack, keeps_strays: bool) -> Stack:
        metadata, config = self.metadata, self._config
        checkout = self._history.checkout(
            metadata.base, config, metadata.author, self._user.ids, self.progress
        )
        protected = protected_paths(self._store.view(checkout.layers), config)
        self.metadata = replace(metadata, objects=str(checkout.objects), protected=protected)
        self.checkout = checkout.layers
        workspace = (*checkout.layers, *self._folders_above_workspace(stack))
        return (*stack, *workspace) if keeps_strays else self._without_strays(stack, workspace)

    def _without_checkout(self, stack: Stack) -> Stack:
        """The workspace stays as the image has it, with any .git. A new one is the user's."""
        path, view = Path(self._config.workdir.strip("/")), self._store.view(stack)
        is_new = view.folders(str(path)) and not self._store.view(self._image.layers).find(
            str(path)
        )
        if is_new and self._user.ids != (0, 0):
            with self._store.draft() as draft:
                (draft / path).mkdir(parents=True)
                for each in (path, *path.parents[:-1]):
                    if found := view.find(str(each)):
                        copy_attributes(found.source, str(draft / each), found.status)
                os.chown(draft / path, *self._user.ids)
                stack = (*stack, self._store.seal(draft))
        self.metadata = replace(self.metadata, protected=protected_paths(view, self._config))
        return stack

    def _base_with(self, caches: Stack) -> Stack:
        below, above = self._around_caches
        stack = self.caches.with_new_times((*below, *caches, *above), self.metadata.base.start)
        self.cache_layers, self.recipe = caches, replace(self.recipe, base_depth=len(stack))
        return stack

    def _without_strays(self, below: Stack, workspace: Stack) -> Stack:
        stack, hidden = without_strays(self._store, below, workspace, self._config)
        if hidden:
            names = one_line(", ".join(map(path_text, hidden[:20])), 300)
            note = (
                f"The image or `setup` put files in {self._config.workdir} that the branch does "
                f"not have, and they were left out: {names}. To keep one, commit it, list it in "
                ".gitignore or make it in `install`."
            )
            self._pending.notes.append(note)
            self.progress(note)
        return stack

    def _folders_above_workspace(self, stack: Stack) -> Stack:
        """A layer with them as they are in `stack`, since the shared checkout has plain ones."""
        above, view = Path(self._config.workdir.strip("/")).parents[:-1], self._store.view(stack)
        if not above:
            return ()
        with self._store.draft() as draft:
            (draft / above[0]).mkdir(parents=True)
            for path in above:
                if view.folders(str(path)) and (found := view.find(str(path))):
                    copy_attributes(found.source, str(draft / path), found.status)
            return (self._store.seal(draft),)

    def _features(self, image: Stack, room: int | None, fresh: bool) -> Stack:
        """A cached layer for each, so that adding a feature repeats none of those before it."""
        layers: Stack = ()
        for feature in self.recipe.features:
            below = self._image_name if self._image.is_host else image
            inputs = msgspec.json.encode((below, layers, feature, self._config.network))
            key = f"feature {self.metadata.project} {hashlib.sha256(inputs).hexdigest()}"
            with self.building(key, "feature"):
                own = None if fresh else self._store.recall(key)
                noted = self._store.recall_details(key, _SetUp)
                if own is None or not (noted and self.has_programs(noted.programs)):
                    own = self._install_feature((*image, *layers), feature, room)
                    self._store.remember(key, own, _SetUp(_NO_SECRETS, self.programs_used(())))
            layers += own
        return layers

    def _install_feature(self, stack: Stack, feature: Feature, room: int | None) -> Stack:
        resources, config, image = self._resources, self._config, self.recipe.image
        binds = resources.binds(self.metadata, image, protected=False)
        binds = [each for each in binds if each.target not in {it.to for it in config.mounts}]
        with resources.new_sandbox(stack, binds, room) as sandbox:
            with features.installer(resources, sandbox, config, image, feature) as program:
                self._run_program(sandbox, "feature", feature.reference, program)
            changes = sandbox.close()
        return (self._store.seal(changes),) if changes else ()

    def _set_up(
        self, stack: Stack, caches: Stack, room: int | None, fresh: bool, fills_caches: bool
    ) -> Stack:
        recipe, config = self.recipe, self._config
        if not recipe.setup:
            return ()
        inputs = (
            (self._image_name, config.workdir) if self._image.is_host else stack,
            recipe.features,
            recipe.setup,
            recipe.variables,
            config.mounts,
            config.secrets,
            config.databases,
            config.network,
            config.shell,
        )
        digest = hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()
        key = f"setup {self.metadata.project} {digest}"
        with self.building(key, "setup"):
            cached = None if fresh else self._store.recall(key)
            if cached is not None and self._is_current(key, cached):
                return cached
            changes = self._run((*stack, *caches), "setup", recipe.setup, User(), room)
            layers = (self._store.seal(changes),) if changes else ()
            noted = _SetUp(self._note_secrets(layers), self.programs_used(recipe.setup))
            self._store.remember(key, layers, noted)
        if fills_caches:
            self.caches.fill(layers)
        return layers

    def _is_current(self, key: str, layers: Stack) -> bool:
        """False if a program has changed since a set-up, or a secret that it wrote."""
        noted = self._store.recall_details(key, _SetUp) or _SetUp("")
        if not self.has_programs(noted.programs):
            return False
        if not self._resources.gateway.policy.secrets.readable:
            return True
        return noted.secrets == _NO_SECRETS or noted.secrets == self._note_secrets(layers)

    def _note_secrets(self, layers: Stack) -> str:
        """Note where a set-up wrote secrets. Returns a name for those places and values."""
        view, secrets = self._store.view(layers), self._resources.gateway.policy.secrets
        found = dict(places_in(view, (path for path, _ in view.walk()), secrets.readable, ()))
        secrets.written |= set(found.values())
        self.secret_places = tuple(found)
        digests = b"".join(place.digest for place in found)
        return hashlib.sha256(digests).hexdigest() if found else _NO_SECRETS

    def _mount(self, stack: Stack, room: int | None = None, *, protected: bool) -> Sandbox:
        binds = self._resources.binds(self.metadata, self.recipe.image, protected=protected)
        return self._resources.own_sandbox(self.recipe.image, stack, binds, room)

    def _run(
        self,
        stack: Stack,
        phase: str,
        lines: Sequence[str],
        user: User,
        room: int | None,
        *,
        keep_failed: bool = False,
        beside: Beside | None = None,
    ) -> Path | None:
        if not lines:
            return None
        with self._mount(stack, room, protected=phase == "install") as sandbox:
            config, write = self.metadata.config_with(self.recipe), self._pending.transcript.write
            with ExitStack() as running:
                if beside:
                    running.enter_context(beside(sandbox))
                if phase == "install":
                    engine = self._resources.docker
                    running.enter_context(engine.serving_build(sandbox, self.engine_data))
                    arguments = self._resources, sandbox, config, self.recipe.image, write
                    running.enter_context(features.entrypoints_running(*arguments))
                for line in lines:
                    program = self._program_for(sandbox, phase, line, user)
                    self._run_program(sandbox, phase, shown(line), program, keep_failed=keep_failed)
                    if self.failure:
                        break
            return sandbox.close()

    def _program_for(self, sandbox: Sandbox, phase: str, line: str, user: User) -> Program:
        resources = self._resources
        cwd = self._config.workdir if phase == "setup" else None  # It has no source yet.
        command = Command(argv=[], script=line, text=line, cwd=cwd)
        program = resources.program(
            command,
            self.recipe.image,
            user,
            self.recipe.variables,
            finder=Finder(sandbox.overlay.root),
        )
        root, config = sandbox.overlay.root, self.metadata.config_with(self.recipe)
        if phase == "install" and env_probe.start_up_files(config, root, user.home):
            probed = env_probe.probe(resources, sandbox, config, program)
            program = probed.applied_to(program)
            if probed.note and probed.note not in self._pending.notes:
                self._pending.notes.append(probed.note)
                self.progress(probed.note)
        return program

    def _run_program(
        self,
        sandbox: Sandbox,
        phase: str,
        line: str,
        program: Program,
        *,
        keep_failed: bool = False,
    ) -> None:
        self.progress(f"{phase}: {one_line(line, 200)}")
        resources, output = self._resources, HeadAndTail(_SHOWN_OUTPUT)

        def on_output(stream: Stream, data: bytes) -> None:
            output.write(data)
            self._pending.transcript.write(stream, data)

        job = resources.launch(sandbox, program, on_output)
        self._channel.on_close(lambda: job.kill(EndedBy.CANCEL))
        if seconds := self._config.limits.command_seconds:
            job.kill_after(seconds, EndedBy.TIMEOUT)
        job.finished.wait()
        processes = self._pending.record.processes
        for each in filter(None, (job, resources.docker.job)):
            processes += each.process_log.drain()[0][: MOST_LISTED - len(processes)]
        if job.ended_by == EndedBy.CANCEL:
            raise Cancelled("the set-up was cancelled")
        if job.exit_code:
            cause = f"failed with exit code {job.exit_code}"
            if job.ended_by:
                limit = "time" if job.ended_by == EndedBy.TIMEOUT else job.ended_by
                cause = f"ran into the {limit} limit"
            what = f"the feature {line}" if phase == "feature" else f"the {phase} command `{line}`"
            keys = notes_on_output(output.text(), self._config)
            failure = "\n".join([f"{what} {cause}\n{output.text()}".rstrip(), *keys])
            if not keep_failed:
                notes = resources.gateway.policy.activity.drain().notes
                raise SetupFailed("\n".join([failure, *notes]), hint=self._hint(phase))
            self.failure, self._pending.record.exit_code = failure, job.exit_code
            self._notes_before_failure = set(self._pending.notes)
