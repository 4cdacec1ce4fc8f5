import pytest

pytest.register_assert_rewrite("tests.support", "tests.client.runners.conformance")
pytest_plugins = ["tests.support.fixtures"]
