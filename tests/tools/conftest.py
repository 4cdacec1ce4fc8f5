from tests.support.tool_fixtures import agent, call, serve  # noqa: F401
