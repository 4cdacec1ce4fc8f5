"""The steps that make an environment or change what it is built from."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from hutch.core.environments import MOST_SERVICES
from hutch.core.names import check_name
from hutch.core.records import Step, StepKind
from hutch.core.services import check_services, forwarded_ports, is_basic
from hutch.core.text import counted, one_line
from hutch.errors import AlreadyExists, Error, InvalidInput, Refused
from hutch.wire.channel import Channel
from hutch.wire.messages.commands import AddService
from hutch.wire.messages.environments import Create, Fork, Reconfigure, Rewind
from hutch.wire.messages.records import Adopt
from hutch.worker.docker.engine import DATA_NAME, check_config
from hutch.worker.environments import commands, persistence, transaction
from hutch.worker.environments.background import Process
from hutch.worker.environments.builder import Builder
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.included_secrets import included_secrets
from hutch.worker.environments.install_sharing import SharedInstall
from hutch.worker.environments.journal import Metadata, Recipe, Snapshot, State, deleted_error
from hutch.worker.environments.outgoing import outgoing_scrubber
from hutch.worker.environments.own_volumes import check_volumes
from hutch.worker.environments.pending_step import Origin, PendingStep
from hutch.worker.environments.recording import add_commit
from hutch.worker.environments.registry import Registry
from hutch.worker.environments.reinstalls import mark_failed, mark_installed
from hutch.worker.environments.restore import restored
from hutch.worker.environments.services import startup
from hutch.worker.environments.services.installing import running_beside
from hutch.worker.environments.services.plan import Plan, before_install
from hutch.worker.environments.transaction import Mode, begin, between_commits, commit_first_step


def create(
    registry: Registry, request: Create, channel: Channel, parent: Environment | None = None
) -> Environment:
    """With a `parent`, it is for that one's checks, has its secrets and shares its budget."""
    check_config(config := request.config)
    check_services(config.services)
    check_volumes(config)
    recipe = Recipe(
        image=request.image,
        image_name=config.image,
        features=config.container.features,
        setup=config.setup,
        variables=config.env,
        services=config.services,
        service_images=request.service_images,
    )
    wanted = Metadata(
        id=request.name or "",
        project=request.project,
        title=request.title,
        created=datetime.now(UTC),
        base=request.base,
        author=request.author,
        config=config,
        temporary=request.temporary,
        checks_of=parent.id if parent else None,
        services_name_secrets=True,
    )
    access = None if parent else request.access
    with registry.reserve(wanted, request.taken, access=access, parent=parent) as (parts, metadata):
        resources, services, quota = parts.resources, parts.services, parts.quota
        _ = resources.host.runtime(), resources.cgroup  # Fail before any work if these cannot work.
        pending = PendingStep(Origin(request.caller, request.explanation), StepKind.CREATE)
        pending.details.update(
            {
                "base_commit": request.base.commit,
                "image": request.image,
                "config": msgspec.to_builtins(config),
            }
        )
        builder = Builder(resources, parts.history, metadata, recipe, pending, channel)
        for note in (*request.notes, *resources.cgroup.untrusted_notes()):
            pending.notes.append(note)
            builder.progress(note)
        base = builder.build_base(
            quota.limit,
            fresh=request.fresh,
            fills_caches=not request.temporary,
            keeps_strays=request.keeps_strays,
        )
        included = builder.included_files(base, channel.reader()) if request.has_files else ()
        room = quota.room({*included})
        credentials = included_secrets(resources.host.layers.view(included), config)
        title = resources.gateway.policy.scrubber.including(credentials).title(request.title)
        pending.details["title"] = title
        builder.check_mounts((*base, *included))
        with SharedInstall(parts, builder, pending, request, included) as install:
            reused = install.reused
            stack = (*(builder.base_under(reused) if reused else base), *included)
            if config.services:
                builder.progress(f"starting {', '.join(config.services)}")
            data = reused.services if reused else {}
            plan = Plan(builder.metadata, recipe, lambda: data, lambda: room)
            early = before_install(recipe, resources.host.images)
            if not any(map(plan.shares_files, early)):  # Or they wait for a file system.
                startup.start(
                    services, plan, [each for each in services.due(plan) if each in early]
                )
            changes = None
            if is_skipped := bool(config.install and not request.install):
                pending.details["install_skipped"] = True
            elif not reused:
                beside = partial(running_beside, services, plan, early)
                changes = builder.install(
                    stack, room, keep_failed=request.keep_failed, beside=beside
                )
            env = commit_first_step(
                parts,
                replace(
                    builder.metadata,
                    recipes=(builder.recipe,),
                    included_secrets=credentials,
                    secret_places=builder.secret_places,
                    title=title,
                    needs_install=is_skipped or bool(builder.failure),
                ),
                pending,
                Snapshot(commit=request.base.start, layers=stack, services=data),
                changes=changes,
            )
            install.publish(env, stack)
        if builder.failure:
            mark_failed(env, builder.explained_failure(pending.record))
        elif env.state.own_layer and install.is_trusted and not reused:
            builder.caches.fill((env.state.own_layer,), request.base.start)
        for note in transaction.start_services(env, required=early):
            builder.progress(env.policy.scrubber.text(note))
        return registry.add(env, StepKind.CREATE)


def fork(registry: Registry, parent: Environment, request: Fork) -> Environment:
    transaction.admit(parent, request.caller, temporary=request.temporary, step=request.step)
    transaction.flush(parent, thorough=True)
    with between_commits(parent):
        if parent.is_deleted:
            raise deleted_error(parent.id)
        state = parent.state_at(request.step)
        if request.step is None:
            data, note = parent.services.snapshot(state.services), parent.policy.activity.note
            data = parent.resources.docker.snapshot(data, parent.disk_room(), note)
            state = replace(state, services=data)
            parent.recount_disk()
        origin = f"{parent.id}@{state.step}"
        failure = parent.metadata.install_failure_at(state.step)
        metadata = replace(
            _inherited(parent, request.name, request.title or parent.metadata.title),
            parent=origin,
            temporary=request.temporary,
            last_notified=state.step,
            needs_install=_needs_install(parent, state),
            install_failures=parent.metadata.with_install_failure(state.step, failure),
            installed_step=min(parent.metadata.installed_step, state.step + 1),
        )
        if request.read_only_mounts:
            mounts = tuple(replace(each, writable=False) for each in metadata.config.mounts)
            metadata = replace(metadata, config=replace(metadata.config, mounts=mounts))
        pending = PendingStep(request, StepKind.FORK, f"fork {origin}")
        pending.details["parent"] = origin
        if names := [each.info.name for each in _background_commands(parent)]:
            pending.notes.append(
                f"These run in {parent.id} and not in the fork: {', '.join(names)}."
            )
        env = _add_fork(registry, parent, metadata, pending, state, request.taken)
        env.services.list_completed(transaction.services_plan(env, env.recipe), parent.services)
    _try_to_start_services(env)
    return env


def adopt(registry: Registry, source: Environment, request: Adopt) -> Environment:
    """Fork `source`, with a pulled history and the workspace of that history's last commit."""
    name = check_name(request.name)
    old = registry.find(source.project, name)
    if old and old.metadata.untrusted and old.metadata.trusted_step is None:
        registry.delete(old)
    metadata = replace(
        _inherited(source, name, request.title),
        config=replace(source.metadata.config, mounts=request.mounts),
        untrusted=request.untrusted,
        last_notified=request.step,
        # The source numbers its steps differently.
        install_failures={request.step: source.metadata.install_failure},
        installed_step=min(source.metadata.installed_step, request.step),
    )
    with between_commits(source):
        state = restored(source, source.state, source.state.commit, request.commit)
        state = replace(state, step=request.step, record=request.record, own_layer=None)
        pending = PendingStep(request, StepKind.PULL, f"pull {name}")
        pending.details["remote"] = request.remote
        return _add_fork(registry, source, metadata, pending, state, with_earlier=False)


def rewind(env: Environment, request: Rewind) -> Step:
    command = f"rewind to step {request.step}"
    with begin(env, Mode.CONFIGURE, request, StepKind.REWIND, command) as step:
        old = env.state_at(request.step)
        step.details["step"] = request.step
        stop_background_commands(env, step.pending)
        with step.atomically():
            env.services.remove_all()
            committed = env.history.commit_rewind(
                env.state.commit,
                old.commit,
                author=env.metadata.author,
                message=step.pending.commit_message(outgoing_scrubber(env).name),
            )
            add_commit(step.record, committed)
            record = step.commit(onto=replace(old, commit=committed.commit or env.state.commit))
            failure = env.metadata.install_failure_at(old.step)
            env.update_metadata(
                needs_install=_needs_install(env, old),
                install_failures=env.metadata.with_install_failure(record.step, failure),
            )
    _try_to_start_services(env)
    return record


def reconfigure(env: Environment, request: Reconfigure, channel: Channel) -> Step:
    with begin(env, Mode.CONFIGURE, request, StepKind.CONFIG, "change the config") as step:
        recipe = replace(
            env.recipe,
            image=request.image,
            image_name=request.image_name,
            setup=request.setup,
            variables=request.variables,
        )
        rebuilds = (recipe.image, recipe.setup) != (env.recipe.image, env.recipe.setup)
        if request.features is not None and request.features != recipe.features:
            recipe, rebuilds = replace(recipe, features=request.features), True
            step.details["features"] = msgspec.to_builtins(request.features)
        if removed := sorted(env.recipe.variables.keys() - recipe.variables.keys()):
            step.pending.notes.append(f"No longer set: {one_line(', '.join(removed), 300)}.")
        step.details.update(
            {
                "rebuilt": rebuilds,
                "image_name": request.image_name,
                "image": request.image,
                "setup": request.setup,
                "variables": request.variables,
            }
        )
        shell = persistence.after_change(env.state.shell, env.recipe, recipe)
        if not rebuilds:
            with step.atomically():
                index = env.add_recipe(recipe)
                return step.commit(onto=replace(env.state, recipe=index, shell=shell))
        builder = Builder(env.resources, env.history, env.metadata, recipe, step.pending, channel)
        base = builder.build_base(env.disk_room())
        stop_background_commands(env, step.pending)
        stack = (*base, *builder.workspace_of(env.state.layers[env.recipe.base_depth :]))
        stack = builder.caches.with_new_times(stack, env.state.commit)
        plan = transaction.services_plan(env, env.recipe)
        early = before_install(env.recipe, env.resources.host.images)
        beside = partial(running_beside, env.services, plan, early)
        # An environment that has not worked yet may need several changes before it does.
        has_failed = env.metadata.install_failure is not None
        builder.engine_data = env.state.services.get(DATA_NAME, ())
        changes = builder.install(stack, env.disk_room(), keep_failed=has_failed, beside=beside)
        index = add_built_recipe(env, builder)
        record = step.commit(
            changes, onto=replace(env.state, layers=stack, recipe=index, shell=shell)
        )
        if builder.failure:
            mark_failed(env, builder.explained_failure(record))
        else:
            mark_installed(env, [record.step])
    notes = [] if builder.failure else retry_services(env)
    return replace(record, notes=[*record.notes, *notes])


def add_service(env: Environment, request: AddService) -> Step:
    name, service = request.name, request.service
    commands.check_ports(env, forwarded_ports(service))
    if not (
        request.caller.is_person
        or is_basic(service)
        or service == env.metadata.config.services.get(name)
    ):
        raise Refused(
            "only the user can give a service more than an image, a command, ports and variables",
            hint="Ask them to put it in the project's config.",
        )
    with begin(env, Mode.CONFIGURE, request, StepKind.SERVICE, f"add service {name}") as step:
        recipe = env.recipe
        if name in recipe.services:
            raise AlreadyExists(f"there is a service {name!r} already", hint="Pick another name.")
        if len(recipe.services) >= MOST_SERVICES:
            raise InvalidInput(f"an environment can have at most {MOST_SERVICES} services")
        env.processes.free_name(name, "")
        step.details.update(
            {"name": name, "service": msgspec.to_builtins(service), "image": request.image}
        )
        recipe = replace(
            recipe,
            services=recipe.services | {name: service},
            service_images=recipe.service_images | {name: request.image},
        )
        try:
            transaction.start_services(env, [name], required=[name], recipe=recipe)
            with step.atomically():
                return step.commit(onto=replace(env.state, recipe=env.add_recipe(recipe)))
        except BaseException:
            if name not in env.recipe.services:
                with step.atomically():
                    transaction.remove_services(env, [name])
                    env.services.forget(name)
            raise


def add_built_recipe(env: Environment, builder: Builder) -> int:
    """Store the recipe that a builder has built. Returns its index."""
    built = builder.metadata
    with between_commits(env):
        places = tuple(dict.fromkeys((*env.metadata.secret_places, *builder.secret_places)))
        return env.add_recipe(
            builder.recipe, objects=built.objects, protected=built.protected, secret_places=places
        )


def _inherited(parent: Environment, name: str | None, title: str) -> Metadata:
    return replace(
        parent.metadata,
        id=name or "",
        title=outgoing_scrubber(parent).title(title),
        created=datetime.now(UTC),
        parent=None,
        temporary=False,
        untrusted=False,
        trusted_step=None,
        paused=False,
        pause_message=0,
        assigned=False,
        finished=False,
        failure=None,
    )


def _add_fork(
    registry: Registry,
    parent: Environment,
    wanted: Metadata,
    pending: PendingStep,
    state: State,
    taken_elsewhere: tuple[str, ...] = (),
    *,
    with_earlier: bool = True,
) -> Environment:
    """Call it between the parent's commits, while the parent still holds the layers."""
    parent.layers.retain(state.all_layers())
    with registry.reserve(wanted, taken_elsewhere, parent=parent) as (parts, metadata):
        if with_earlier:
            parts.journal.continue_from(parent.journal, state)
        else:
            parts.journal.rewrite([state])
        env = registry.add(commit_first_step(parts, metadata, pending, state), pending.record.kind)
    parent.layers.spare(env.held_layers)
    return env


def _needs_install(env: Environment, state: State) -> bool:
    """Whether `install` may be out of date in one of the environment's states."""
    return env.metadata.needs_install or state.step < env.metadata.installed_step


def retry_services(env: Environment) -> list[str]:
    """For after what may have mended those that failed. Returns notes on those that still do."""
    return _try_to_start_services(env) if env.services.forget_failures() else []


def _try_to_start_services(env: Environment) -> list[str]:
    """For after a step that is recorded already. The next command reports a failure."""
    with suppress(Error):
        return [env.policy.scrubber.text(note) for note in transaction.start_services(env)]
    return []


def _background_commands(env: Environment) -> list[Process]:
    return [each for each in env.processes.running() if each.info.kind == "command"]


def _is_plain_command(step: PendingStep) -> bool:
    is_visit = step.is_login or step.details.get("agent_program")
    return step.record.kind == StepKind.COMMAND and not is_visit


def stop_background_commands(env: Environment, pending: PendingStep) -> None:
    """End what runs on the file system that is about to be replaced, and record its writes."""
    running = _background_commands(env)
    background = {each.job for each in env.processes.all()}
    if others := [step for job, step in list(env.live.jobs.items()) if job not in background]:
        if all(map(_is_plain_command, others)):
            raise Refused(
                f"a shared command is running inside {env.id}",
                hint="Wait for it, or cancel it. Or fork the environment instead.",
            )
        is_login = any(each.is_login for each in others)
        what = "a login over SSH" if is_login else "a terminal or an agent"
        who = "Close it" if pending.caller.is_person else "Ask the user to close it"
        raise Refused(
            f"{what} is running inside {env.id}",
            hint=f"{who}, which `hutch stop {env.id}` does too. Or fork the environment instead.",
        )
    commands.end_background_commands(env)
    transaction.end_file_sharing(env)
    if running:
        names = ", ".join(each.info.name for each in running)
        pending.notes.append(f"Stopped {counted(len(running), 'background command')}: {names}.")
