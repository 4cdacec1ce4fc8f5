"""Giving a living environment the user's present config."""

from collections.abc import Iterator

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from hutch.core.config import Config
from hutch.core.devcontainer import DevContainer
from hutch.core.records import Step, StepKind
from hutch.core.services import check_services
from hutch.errors import Refused
from hutch.wire.messages.environments import ApplyConfig
from hutch.worker.docker.engine import check_config
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.features import with_paths
from hutch.worker.environments.lifecycle import retry_services, stop_background_commands
from hutch.worker.environments.read_only import protected_paths
from hutch.worker.environments.services.data import completion_key, is_private_to
from hutch.worker.environments.transaction import Mode, begin, unmounted
from hutch.worker.environments.users import find_user
from hutch.worker.layers.store import Stack

_INSTALL_DEPENDS_ON = {"install", "install_inputs", "env", "services", "shell", "folder"}


def apply_config(env: Environment, request: ApplyConfig) -> Step | None:
    """All but the recipe, which further steps change. It is stored where no rewind reaches."""
    if not request.caller.is_person:
        raise Refused("only the user can apply a config to an environment", hint="Ask them.")
    if env.metadata.untrusted:
        raise Refused(f"{env.id} was pulled and is not trusted yet", hint="Run `hutch trust`.")
    config, old = request.config, env.metadata.config
    _require_same_workspace(env, config)
    check_services(config.services)
    check_config(config)
    # It must work where other steps are refused, such as over a budget that it raises.
    with begin(env, Mode.UNCONDITIONAL, request, StepKind.CONFIG, "config apply") as step:
        recipe, outdated = env.recipe, _outdated_services(env, config)
        changed = _changed_keys(env, request, has_outdated_services=bool(outdated))
        # A rewind can take away a volume that the config still has.
        if "mounts" not in changed and _layers_for(env, config) != env.state.layers:
            changed.append("mounts")
        if not changed:
            retry_services(env)
            return None
        step.pending.notes.append(f"Changed: {', '.join(changed)}.")
        if config.files.include != old.files.include:
            step.pending.notes.append("No file was copied for `files.include`: use `hutch cp`.")
        whole = to_builtins(config)
        bounds = {key: whole.get(key, {}) for key in ("network", "budget")}
        step.details.update({"config": whole, "bounds": bounds})
        stop_background_commands(env, step.pending)  # They have the old secrets and limits.
        with step.atomically():
            data = env.services.snapshot(env.state.services)
            with unmounted(env):
                for name in sorted(outdated):
                    data.pop(completion_key(name), None)
                    if request.service_images.get(name) != recipe.service_images[name]:
                        data = {key: it for key, it in data.items() if not is_private_to(name, key)}
                        step.pending.notes.append(f"Only earlier steps keep the data of {name}.")
                kept = {name: it for name, it in recipe.services.items() if name not in outdated}
                images = {name: recipe.service_images[name] for name in kept}
                step.pending.notes.extend(_covered_paths(env, config))
                layers = _layers_for(env, config)
                needs_install = env.metadata.needs_install or bool(_INSTALL_DEPENDS_ON & {*changed})
                index = env.add_recipe(
                    replace(recipe, services=kept, service_images=images),
                    config=config,
                    protected=protected_paths(env.view(), config),
                    needs_install=needs_install,
                )
                env.follow_config()
                env.gateway.supply(request.access)
                onto = replace(env.state, layers=layers, recipe=index, services=data)
                return step.commit(onto=onto)


def _layers_for(env: Environment, config: Config) -> Stack:
    """Its layers, with the volumes and links of a dev container that they lack."""
    container = config.container
    if not (container.folders or container.links or container.sockets):
        return env.state.layers
    image = env.resources.host.images.get(env.recipe.image)
    user = find_user(config.user or image.user, env.view())
    return with_paths(env.layers, env.state.layers, config, user, env.metadata.config)


def _covered_paths(env: Environment, new: Config) -> Iterator[str]:
    for path in sorted(new.container.links.keys() - env.metadata.config.container.links.keys()):
        if env.view().find(path.lstrip("/")):
            yield f"{path} now leads to the workspace. Only earlier steps keep what was there."


def _changed_keys(
    env: Environment, request: ApplyConfig, *, has_outdated_services: bool
) -> list[str]:
    before = asdict(replace(env.metadata.config, budget=env.policy.budget.limits))
    changed = [key for key, value in asdict(request.config).items() if value != before[key]]
    if "container" in changed:
        changed.remove("container")
        parts = list(_changed_parts(before["container"], request.config.container))
        changed += parts or ([] if changed else ["the dev container"])
    secrets = env.policy.secrets
    if secrets.is_complete and secrets.values != request.access.secrets:
        changed.append("secrets")
    return list(dict.fromkeys(changed + ["services"] * has_outdated_services))


def _changed_parts(old: DevContainer, new: DevContainer) -> Iterator[str]:
    before, after = (
        {(it.reference, it.digest, *it.arguments.items()) for it in each.features}
        for each in (old, new)
    )
    yield from sorted({f"the feature {each[0]}" for each in before ^ after})
    if (old.folders, old.links, old.sockets) != (new.folders, new.links, new.sockets):
        yield "mounts"
    if old.start != new.start:
        yield "the start commands"
    if old.probe != new.probe:
        yield "userEnvProbe"


def _outdated_services(env: Environment, new: Config) -> set[str]:
    """One that neither config declares was added by a step, and stays."""
    declared = env.metadata.config.services.keys() | new.services.keys()
    running = env.recipe.services
    return {name for name in declared & running.keys() if running[name] != new.services.get(name)}


def _require_same_workspace(env: Environment, new: Config) -> None:
    old = env.metadata.config
    fixed = {
        "workdir": old.workdir == new.workdir,
        "volumes": old.volumes == new.volumes,
        "user": old.user == new.user,
        "files.hidden": old.files.hidden == new.files.hidden,
        "git.refs": old.git == new.git,
    }
    if keys := [f"`{key}`" for key, is_same in fixed.items() if not is_same]:
        raise Refused(
            f"{' and '.join(keys)} cannot change in an environment, so nothing was applied",
            hint=f"`hutch create --from hutch/{env.id}` makes a new one with its work.",
        )
