"""A config as people really type it: the error names the cause."""

import pytest

from hutch.client.config import preview_config
from hutch.errors import ConfigError
from hutch.sdk.config import ProjectConfig

OWN, THEIRS, DEV = ".hutch/config.toml", ".container-use/environment.json", ".devcontainer.json"


@pytest.fixture
def read(tmp_path, home):
    def read(text, name=OWN):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return preview_config(tmp_path)

    return read


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        (OWN, "[limits]\nmemory = 2048", 2, 'no unit\nGive one, as in "2048M"'),
        (OWN, '[limits]\ndisk = "20"', 2, '"20G"'),
        (OWN, "limits.memory = 0.5", 1, '"0.5G"'),
        (OWN, "\nimage = \u201cpython\u201d", 2, "curly quotes"),
        (OWN, 'install = [\n"a",\n"b\u201d,\n]', 3, "curly quotes"),
        (DEV, '{\n\u201cimage\u201d: "a"}', 2, "curly quotes"),
        (OWN, 'image\u00a0= "python"', 1, "NO-BREAK SPACE"),
        (DEV, '{\n\u00a0 "image": "a"}', 2, "NO-BREAK SPACE"),
        (OWN, '```toml\nimage = "a"\n```', 1, "Markdown code fence"),
        (DEV, '{"image": "a"}\n```\n', 2, "Markdown code fence"),
        (THEIRS, "", 1, "it is empty"),
        (DEV, "// To do.\n\n", 1, "it is empty"),
        (OWN, '[env]\nA = "1"\nimage = "python"', 3, "`image` comes after [env]"),
        (OWN, '[env]\ninstall = [\n"make"\n]', 2, "`install` comes after [env]"),
        (OWN, '[checks]\nimage = "python"', 2, "`image` comes after [checks]"),
        (OWN, '[checks]\ncompose = "compose.yaml"', 2, "`compose` comes after [checks]"),
        (OWN, '[checks]\ndevcontainer = "a/b.json"', 2, "`devcontainer` comes after [checks]"),
        (OWN, '[checks]\nsetup = ["make"]', 2, "`setup` comes after [checks]"),
        (OWN, '[network]\nimage = "python"', 2, "`image` comes after [network]"),
        (OWN, '[services.db]\nimage = "a"\ninstall = ["make"]', 3, "after [services.db]"),
        (OWN, '[services.db]\nimage = "A b"', 2, "cannot name an image"),
    ],
)
def test_the_cause_is_named(read, name, text, line, cause):
    with pytest.raises(ConfigError) as refused:
        read(text, name)
    assert str(refused.value).startswith(f"{name}, line {line}: ")
    assert cause in str(refused.value)


def test_what_was_meant_is_read(read):
    assert read('{"setup_commands": ["", "a", " "]}', THEIRS).setup == ("a",)
    assert "compose" in read('[checks]\ncompose = "docker compose -f a.yaml config"').checks
    config = read(
        'instructions = "Say \u201chello\u201d"\nlimits = {memory = 1073741824, disk = "512K"}\n'
        '[checks]\ninstall = "make"\n[env]\n"image" = "a"\nIMAGE = "b"\ncontainer = "c"'
    )
    assert (config.limits.memory, config.limits.disk) == (1 << 30, 512 << 10)
    assert (list(config.env), list(config.checks)) == (["image", "IMAGE", "container"], ["install"])


def test_hutch_itself_writes_such_a_variable_so_that_it_is_read(project):
    ProjectConfig(project).set_entry("env", "user", "me")
    assert project.config().env == {"user": "me"}
    with pytest.raises(ConfigError, match="no unit"):
        project.create(config={"limits": {"memory": 2048}})
