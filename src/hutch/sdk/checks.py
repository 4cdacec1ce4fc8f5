"""Running the project's checks on what a merge would land."""

from hutch.client.connection.environment import EnvironmentConnection


def configured_checks(env: EnvironmentConnection) -> dict[str, str]:
    """The user's checks. Without a checkout, those that the environment was given."""
    return (env.project.config() if env.project.has_checkout else env.inspect().config).checks
