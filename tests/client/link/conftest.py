from tests.support.record_fixtures import site  # noqa: F401
