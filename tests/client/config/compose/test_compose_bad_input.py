"""Files as people save them read like clean ones, and a broken one gets its file and line."""

import random

import pytest

from hutch.client.config.compose.reader import read_compose
from hutch.client.config.schema import project_settings
from hutch.errors import ConfigError

CLEAN = """\
services:
  db:
    image: postgres:$TAG
    environment:
      NAME: café
    command: >
      run
      it
"""
START = "services:\n  a:\n    image: a\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: "\n# A comment\n" + text + "\n\n",
    ],
)
def test_files_as_people_save_them(load, save):
    dotenv = "TAG=17\n"
    clean = load(CLEAN, files={".env": dotenv}).config()

    assert load(save(CLEAN).encode(), files={".env": save(dotenv).encode()}).config() == clean
    assert clean.services["db"].image == "postgres:17"


def aliases(levels):
    lines = (f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, levels))
    return "x-0: &a0 [a]\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "it has no services"),
        ("- a", 1, "expected a mapping, not a list"),
        ("version: '2'\nweb:\n  image: a", 2, "unknown key at the top"),
        ("services:\n  a:\n    user: x", 3, "neither `image` nor `build`"),
        (START + "\tuser: x", 4, "cannot start any token"),
        (START + "   user: x", 4, "expected <block end>"),
        (START + "    user x\n    tty: true", 4, "could not find expected ':'"),
        (START + "    user: 'x\n    tty: true\n", 4, "quoted scalar"),
        (START + "    user:\xa0x\n    tty: true", 4, "could not find expected ':'"),
        ("services:\n  a:\n    image:\xa0a\n    tty: true", 3, "not allowed here"),
        (START + "    image: b", 4, "`image` is there twice"),
        (START + "<<<<<<< HEAD\n    user: x\n=======\n", 4, "could not find expected ':'"),
        (START + "    user: \x01", 4, "control character"),
        (START + '    user: "\\0"', 4, "no program can be given"),
        (START + "    user: *nobody", 4, "no anchor &nobody"),
        (START + "    user: &a [*a]", 4, "no anchor &a"),
        (
            START + "    ports:\n      - 80\n      - 80:http",
            6,
            "services.a.ports: expected a number",
        ),
        (START + "    ports: 80", 4, "expected a list, not text"),
        (START + "    ports: ['1-3:1-2']", 4, "differ in length"),
        (START + "    environment:\n      - A: b", 5, "expected text, not a mapping"),
        (START + "    command: echo ${A", 4, "starts no variable"),
        (START + "    command: echo 'a", 4, "a quote is never closed"),
        (START + "    user: ${WHO:?say who}", 4, "WHO needs a value: say who"),
        (START + "    ports: ['80:$PORT_OF_A']", 4, "It comes from `80:$PORT_OF_A`"),
        (START + "    volumes: [data:/data]", 4, "`data` is not declared"),
        (START + "    depends_on: [b]", 4, "there is no service `b`"),
        (START + "    depends_on: [b]\n  b: {image: b, depends_on: [a]}", 5, "in a circle"),
        (START + "    healthcheck: {interval: 5}", 4, "a duration such as 30s"),
        (START + "    env_file: .env", 4, "there is no file .env"),
        (START + "    extends: a", 4, "in a circle"),
        (START + "include: [compose.yaml]", 4, "in a circle"),
        (START + "include: [oci://example.com/a]", 4, "does not fetch"),
        ("a: " + "[" * 100_000, 1, "nested more than 50 levels"),
        (aliases(30), 7, "grows past 200,000 values"),
        (START + "    user: " + "${A:-" * 30 + "}" * 30, 4, "nested more than 20 levels"),
        (f"x-a: &a {'a' * 100_000}\n{START}    command: [{'*a,' * 100}]", 1, "grow too large"),
        ("#\n" * 200_000, 131_073, "grows past 256"),
        (CLEAN.encode("utf-16"), 1, "not UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_broken_file_gets_its_line(load, text, line, message):
    with pytest.raises(ConfigError) as raised:
        load(text)

    assert raised.value.message.startswith(f"compose.yaml, line {line}: ")
    assert message in raised.value.message


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("    enviroment: {A: b}", "`environment`?"),
        ("    depends-on: []", "`depends_on`?"),
        ("  b: {imgae: b}", "`image`?"),
        ("    healthcheck: {tets: 'true'}", "`test`?"),
        ("    ports: [{target: 80, publish: 81}]", "`published`?"),
        ("    depends_on: {b: {conditon: service_healthy}}\n  b: {image: b}", "`condition`?"),
        ("    deploy: {resources: {limits: {Memory: 1g}}}", "`memory`?"),
        ("volumes: {v: {extrenal: true}}", "`external`?"),
        ("    environment: [A: b]", "write NAME=value"),
    ],
)
def test_a_slip_gets_its_line_and_what_was_meant(tmp_path, text, hint):
    used = "    volumes: [v:/v]\n" + text + "\nvolumes: {v: }" * (not text.startswith("volumes"))
    (tmp_path / "c.yaml").write_text(START + used)

    with pytest.raises(ConfigError, match=r"c\.yaml, line 5: ") as raised:
        read_compose([tmp_path / "c.yaml"], None)

    assert hint in raised.value.hint


def test_variables_cannot_double_without_end(load):
    lines = "A0=a\n" + "".join(f"A{n + 1}=$A{n}$A{n}\n" for n in range(60))

    with pytest.raises(ConfigError, match=r"\.env, line 19: .* longer than 128 KB"):
        load(START, files={".env": lines})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            'user = "a"\ncompose = "other.yaml"',
            "config.toml, line 2: compose: there is no file other.yaml",
        ),
        ('[compose]\nwithout = ["b"]', "config.toml, line 2: compose.without: .* no service 'b'"),
        ('[compose]\nprofiles = ["b"]', "no profile 'b'"),
        ('compose = []\n[services.b]\nuser = "x"', "line 2: services.b: it has no `image`"),
        ('compose = {}\n[services.b]\nuser = "x"', "line 2: services.b: it has no `image`"),
        ('[services.a]\nuser = "x"', "line 1: services.a: the key `image` is missing"),
    ],
)
def test_a_fault_of_the_key_gets_the_configs_line(load, config, message):
    with pytest.raises(ConfigError, match=message):
        load(START, config)


def test_any_value_under_any_key_gives_valid_settings_or_an_error(tmp_path):
    keys = """build command configs container_name depends_on deploy entrypoint env_file environment
    extends extra_hosts healthcheck hostname image links network_mode networks platform ports
    profiles pull_policy restart scale secrets security_opt shm_size tmpfs user volumes volumes_from
    working_dir mem_limit privileged"""
    inner = """b source target type test args context path file service condition aliases replicas
    mode tmpfs size resources limits content environment driver_opts device o published tags"""
    words = ["b", "''", "null", "0", "1e400", "/", "'a:b'", "'b:/c'", "bind", "volume", "'-1'"]
    words += ["tmpfs", "'service:b'", "' '", "'='", "true", "'..'", "'\n\n'", "x" * 300]
    choose = random.Random(1).choice

    def value(level=0):
        shape = choose(["text", "list", "map"] if level < 3 else ["text"])
        if shape == "map":
            names = {choose(inner.split()) for _ in range(4)}
            return "{" + ", ".join(f"{name}: {value(level + 1)}" for name in sorted(names)) + " }"
        return f"[{value(level + 1)}]" if shape == "list" else choose(words)

    loaded = 0
    for _ in range(250):
        key, top = choose(keys.split()), choose(["volumes", "secrets", "configs", "networks"])
        service = f"{key}: {value()}" + ("" if key == "image" else ", image: a")
        text = f"services: {{a: {{{service}}}, b: {{image: b}}}}\n{top}: {{b: {value(1)} }}"
        (tmp_path / "c.yaml").write_text(text)
        try:
            found = read_compose([tmp_path / "c.yaml"], None)
        except ConfigError as error:
            assert "c.yaml, line " in error.message or "is not a file" in error.message, text
        else:
            project_settings({"services": found.services, "aliases": found.aliases})
            loaded += 1
    assert loaded > 25
