"""What counts as a secret when work is handed over, or leaves the machine."""

from contextlib import suppress

from hutch.errors import Error, NotFound
from hutch.worker.environments.environment import Environment
from hutch.worker.environments.included_secrets import included_secrets
from hutch.worker.git.bare import lines
from hutch.worker.policy.scrubbing import SecretScrubber


def require_secrets(env: Environment) -> None:
    """Raise `SecretsNeeded` if a restart has left the worker unable to recognise a secret."""
    if not env.config.secrets.keys() <= env.policy.secrets.values.keys():
        env.gateway.require_access()


def outgoing_scrubber(env: Environment) -> SecretScrubber:
    return env.policy.scrubber.including(_included(env))


def named_secrets(env: Environment) -> dict[bytes, str]:
    """Each value that must not be handed over, with a name for it."""
    names = dict.fromkeys(env.policy.scrubber.secrets(), "a model's key")
    names |= dict.fromkeys(env.policy.secrets.earlier, "an earlier value of a secret")
    included = _included(env)
    public = _committed(env, [value for value in included if "\n" not in value])
    names |= {value.encode(): name for value, name in included.items() if value not in public}
    declared = env.policy.secrets.values
    return names | {value.encode(): f"the secret {name}" for name, value in declared.items()}


def _included(env: Environment) -> dict[str, str]:
    config = env.metadata.config
    if env.metadata.included_secrets is None and config.files.include:
        # Earlier releases did not note them at creation.
        found = included_secrets(env.view(), config)
        with suppress(NotFound):
            found |= included_secrets(env.view(0), config)
        env.update_metadata(included_secrets=found)
    return env.metadata.included_secrets or {}


def _committed(env: Environment, values: list[str]) -> set[str]:
    """Those that the user's own commit has, such as the defaults of a `.env.example`."""
    if values:
        search = ("grep", "-IFoh", "-f", "-", env.metadata.base.commit)
        with suppress(Error):  # No match is a failure too.
            found = env.history.store.work.run(*search, input=lines(values))
            return set(found.decode(errors="replace").split("\n"))
    return set()
