from tests.support.record_fixtures import agent, online, remote, site  # noqa: F401
