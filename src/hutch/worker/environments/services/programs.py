"""What runs in a service: its program and its health check, with their variables and secrets."""

import re
import shlex
from dataclasses import dataclass, replace

import msgspec

from hutch.core.config import Service
from hutch.core.services import script_of
from hutch.errors import InvalidInput
from hutch.worker.environments.programs import rlimits_for, variables_for
from hutch.worker.gateway.environment_gateway import EnvironmentGateway
from hutch.worker.images.store import Image
from hutch.worker.sandbox.runtime import Program, User

_REFERENCE = re.compile(r"\$\{?(\w+)", re.ASCII)
_BRACED = re.compile(r"\$\{(\w+)\}", re.ASCII)


@dataclass(frozen=True)
class Programs:
    main: Program
    check: Program | None
    text: str
    """The command as people are shown it, with no secret in it."""
    secrets: dict[str, str]

    @classmethod
    def of(
        cls,
        service: Service,
        image: Image,
        user: User,
        gateway: EnvironmentGateway,
        *,
        names_secrets: bool,
        wants_check: bool,
    ) -> "Programs":
        """With `names_secrets`, it gets only the secrets that it refers to."""
        given = gateway.variables()
        secrets = {name: given.pop(name) for name in given.keys() & gateway.policy.config.secrets}
        check = service.healthcheck.command if service.healthcheck else None
        if names_secrets:
            commands = map(script_of, (service.command, service.entrypoint, check))
            texts = (*commands, *service.env.values(), *(each.text for each in service.volumes))
            named = _REFERENCE.findall("\n".join(filter(None, texts)))
            secrets = {name: value for name, value in secrets.items() if name in named}

        def arguments(command: str | tuple[str, ...]) -> list[str]:
            if isinstance(command, str):
                return ["sh", "-c", command]
            return [with_secrets(word, secrets) for word in command]

        is_replaced = service.entrypoint is not None
        entrypoint = image.entrypoint if service.entrypoint is None else service.entrypoint
        command = service.command
        if command in (None, ""):
            command = () if is_replaced else image.command
        assert command is not None
        if not (argv := [*arguments(entrypoint), *arguments(command)]):
            raise InvalidInput("there is no command, and the image has no default one")
        # As the image's variables, secrets can be used in `env`.
        with_them = msgspec.structs.replace(image, env=image.env | secrets)
        is_plain = not service.default_env
        main = Program(
            argv,
            variables_for(
                with_them, user, given, service.env, interactive=False, like_docker=is_plain
            ),
            service.workdir or image.workdir or "/",
            user,
            rlimits=rlimits_for(gateway.policy.config.limits),
        )
        if check is None and wants_check:
            check = image.healthcheck
        text = command if isinstance(command, str) else shlex.join((*entrypoint, *command))
        return cls(main, replace(main, argv=arguments(check)) if check else None, text, secrets)


def with_secrets(text: str, secrets: dict[str, str]) -> str:
    """For where no shell would put them in. Every other `$` stays."""
    return _BRACED.sub(lambda found: secrets.get(found[1], found[0]), text)
