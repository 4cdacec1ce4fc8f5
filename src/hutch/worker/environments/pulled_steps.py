"""Adding pulled steps to an environment, and giving it their files once they are trusted."""

from msgspec.structs import replace

from hutch.core.records import StepKind
from hutch.core.summaries import short_list
from hutch.core.text import one_line, path_text
from hutch.errors import Conflict
from hutch.wire.messages.records import AppendSteps, TrustSteps
from hutch.worker.environments import transaction
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.journal import State
from hutch.worker.environments.overwrites import overwritten
from hutch.worker.environments.restore import restored
from hutch.worker.environments.transaction import Mode, begin, between_commits, unmounted


def append_steps(env: Environment, request: AppendSteps) -> int:
    """Returns the last step that is trusted."""
    with between_commits(env):
        services = env.services.snapshot(env.state.services)
        env.layers.retain({layer for stack in services.values() for layer in stack})
    command = f"pull {env.id}"
    with unmounted(env), begin(env, Mode.UNCONDITIONAL, request, StepKind.PULL, command) as step:
        old = env.state
        if old.record != request.after:
            raise Conflict(f"{env.id} took a step during the pull", hint="Pull again.")
        steps = env.history.read_steps(old.record, range(old.step + 1))
        left_out = {path.path for each in steps for path in each.left_out}
        if paths := sorted(set(overwritten(env, request.commit, left_out))):
            names = short_list([one_line(path_text(path)) for path in paths], 5)
            raise Conflict(
                f"the pull would overwrite what git does not hold in {env.id}: {names}",
                hint="Nothing was changed. Move that away inside the environment and pull again, "
                "or pull beside it with --name OTHER.",
            )
        *earlier, newest = _states_without_files(env, request.record)
        layers = restored(env, old, old.commit, request.commit).layers
        newest = replace(newest, commit=request.commit, layers=layers, services=services)
        trusted = env.metadata.trusted_step
        trusted = old.step if trusted is None else trusted
        env.update_metadata(untrusted=True, trusted_step=trusted)
        # Earlier steps still name this commit, which the other side may have rewound.
        env.history.store.work.set_ref(f"refs/rewound/{old.commit}", old.commit)
        transaction.rewrite_journal(env, [*env.journal.read(), *earlier, newest])
        step.details["remote"] = request.remote
        step.commit()
    return trusted


def trust_steps(env: Environment, seed: Environment | None, request: TrustSteps) -> None:
    """`seed` is a fork of the last trusted step, in which the later ones were replayed."""
    with unmounted(env):
        if (trusted := env.metadata.trusted_step) is None:
            return
        states = env.journal.read()
        shown = next((each.step for each in states if each.record == request.record), None)
        later = range((shown or 0) + 2, env.state.step + 1)
        kinds = (each.kind for each in env.history.read_steps(env.state.record, later))
        if shown is None or StepKind.PULL in kinds:
            raise Conflict(
                f"{env.id} has other pulled steps than those that were shown",
                hint=f"Run `hutch pull {env.id}` and `hutch trust` again.",
            )
        if seed:
            built = _take_files(env, seed, shown)
            # Until now these steps had only the tracked files.
            states = [
                each
                if each.step <= trusted
                else each.thinned()
                if each.step < shown
                else replace(
                    built,
                    step=each.step,
                    time=each.time,
                    record=each.record,
                    own_layer=None,
                    call_id=each.call_id,
                    has_notice=each.has_notice,
                )
                for each in states
            ]
            transaction.rewrite_journal(env, states)
        env.update_metadata(untrusted=False, trusted_step=None)


def _take_files(env: Environment, seed: Environment, step: int) -> State:
    """The seed's state at the commit of `env`, which gets the metadata that this state needs."""
    with between_commits(seed):
        env.layers.retain(seed.state.all_layers())
        state, built = (
            restored(seed, seed.state, seed.state.commit, env.state.commit),
            seed.metadata,
        )
    has_installed = built.installed_step > (env.metadata.trusted_step or 0) + 1
    env.update_metadata(
        needs_install=built.needs_install,
        install_failures=env.metadata.with_install_failure(step, built.install_failure),
        installed_step=step if has_installed else env.metadata.installed_step,
        installed_commit=built.installed_commit,
        installed_source=built.installed_source,
        config=replace(built.config, mounts=env.metadata.config.mounts),
        recipes=built.recipes,
        objects=built.objects,
        protected=built.protected,
        included_secrets=built.included_secrets,
        secret_places=built.secret_places,
    )
    env.policy.reconfigure(env.config)
    env.policy.secrets.written |= seed.policy.secrets.written
    return state


def _states_without_files(env: Environment, record: str) -> list[State]:
    """A line of the journal for each step of `record` that `env` lacks."""
    records = [record]
    while (parent := env.history.store.objects.parents_of(records[-1])[0]) != env.state.record:
        records.append(parent)
    states = [replace(env.state.thinned(), call_id="", has_notice=False)]
    for number, each in enumerate(reversed(records), env.state.step + 1):
        (step,) = env.history.read_steps(each, [number])
        is_held = step.commit and step.commit.isalnum() and env.history.is_intact(step.commit)
        commit = step.commit if step.commit and is_held else states[-1].commit
        states.append(
            replace(states[-1], step=number, time=step.started, commit=commit, record=each)
        )
    return states[1:]
