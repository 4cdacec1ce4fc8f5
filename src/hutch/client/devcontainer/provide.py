"""Getting a config's image and features onto a worker. A plain config imports nothing more."""

from msgspec.structs import replace

from hutch.client.connection.project import ProjectContext
from hutch.client.devcontainer.failures import naming_the_file
from hutch.client.images.resolve import provide_image
from hutch.core.config import Config
from hutch.core.devcontainer import Declared
from hutch.core.feature_names import provides_docker
from hutch.core.image_names import HOST


def with_image(project: ProjectContext, config: Config, image: str | None) -> Config:
    """`config` with the image that the caller has chosen instead, if they have."""
    if image is None or image == config.image:
        return config
    container = config.container
    if image == HOST and config.devcontainer and container.added is None:
        # They are for the image that is not used, and may be in the registry that is out of reach.
        features = [each for each in config.features if not provides_docker(each)]
        names = [f"the feature {each}" for each in features]
        if names := names + [f"the user {config.user}"] * bool(config.user):
            project.progress(f"Left out with the host image: {', '.join(names)}")
        declared = Declared(phase_ends=container.declared.phase_ends)
        config = replace(
            config, features={}, user=None, container=replace(container, declared=declared)
        )
    return replace(config, image=image)


def provide_container(
    project: ProjectContext, runner: str, config: Config, commit: str, image: str | None = None
) -> tuple[Config, str, list[str]]:
    """The config with what a dev container adds, its image's id, and notes on what is left out."""
    if not (config.devcontainer or config.features or config.container.features):
        return config, image or provide_image(project, runner, config.image), []
    from hutch.client.devcontainer.resolve import resolve

    with naming_the_file(config):
        image = image or provide_image(project, runner, config.image)
    resolved, notes = resolve(project, runner, config, image, commit)
    return resolved, image, notes
