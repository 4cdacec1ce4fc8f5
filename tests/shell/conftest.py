from tests.support.shell_fixtures import module, open_shell, scoped, shell  # noqa: F401
