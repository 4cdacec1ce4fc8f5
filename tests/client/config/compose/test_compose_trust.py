"""What a compose file takes from the user's machine needs trust, and credentials stay out."""

import msgspec
import pytest

from hutch.client.config.sources import project_source
from hutch.client.host.secrets import resolve
from hutch.core.image_names import parse_image
from hutch.errors import ConfigError, Untrusted
from hutch.util.user_dirs import config_folder

KEY = "k3y8Hd93kdLs82jdQ"
IGNORED = {".gitignore": ".env\n*.local*\ncompose.override.yaml\n"}


def pending(project):
    try:
        project.config()
    except Untrusted as error:
        assert KEY not in error.message
        return [line.strip() for line in error.message.splitlines()[1:]]
    return []


def test_what_the_repository_holds_needs_no_trust(load, project, monkeypatch):
    monkeypatch.setenv("ELSEWHERE", "1")
    load(
        """
        services:
          a: {image: "a:${NOT_SET:-1}", env_file: a.env, labels: [$ELSEWHERE], volumes: ["$PWD:/a"]}
          b: {image: b, env_file: b.local, environment: [ELSEWHERE], profiles: [other]}
        """,
        files={"a.env": f"API_KEY={KEY}", ".env": "UNUSED=1", "b.local": "B=1", **IGNORED},
    )

    assert project.config().services["a"].env == {"API_KEY": KEY}


def test_a_password_that_is_too_plain_to_mask_is_named(load, project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "abc")
    own = "DB_PASSWORD=hunt2\nURL=db://a:${DB_PASSWORD}@db\nUNUSED_PASSWORD=b\nADMIN_PASS=dev\n"
    load(
        "services: {a: {image: a, environment: [URL, API_TOKEN, ADMIN_PASS]}}",
        files={".env": own, ".env.example": "ADMIN_PASS=dev", **IGNORED},
    )

    told = [line.partition(" is too short")[0] for line in pending(project) if "pushes" in line]
    assert told == ["compose: $API_TOKEN", "compose: DB_PASSWORD of .env"]


def test_each_way_to_the_users_machine_needs_trust(load, repo, project, tmp_path, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    outside = tmp_path / "outside"
    outside.write_text("A=1\n")
    (tmp_path / "o.yaml").write_text("services: {o: {image: o}}")
    (repo.path / "link.env").symlink_to(outside)
    files = {"a.local": "A=1", "hidden.env": "A=1", "via.env": "A=$COLOUR", **IGNORED}
    own = "compose: reads your own file"
    ways = {
        "environment: [COLOUR]": "variables: reads your $COLOUR",
        "command: echo ${COLOUR:+set}": "variables: reads your $COLOUR",
        "env_file: via.env": "variables: reads your $COLOUR",
        "env_file: a.local": f"{own} a.local",
        "env_file: hidden.env": f"{own} hidden.env",
        "env_file: link.env": f"{own} {outside}",
        "env_file: ../outside": f"{own} {outside}",
        "extends: {file: ../o.yaml, service: o}": f"{own} {tmp_path}/o.yaml",
        "secrets: [s]": f"secrets.FILE_s: file://{outside}, readable inside",
    }
    config = 'compose = "compose.yaml"\nfiles.hidden = ["hidden.env"]'

    for keys, line in ways.items():
        load(
            f"services:\n  a:\n    image: a\n    {keys}\nsecrets: {{s: {{file: link.env}}}}",
            config,
            files,
        )
        assert pending(project) == [line], keys


def test_a_file_that_the_users_own_config_hides_needs_trust(load, project):
    config_folder().mkdir(parents=True)
    (config_folder() / "config.toml").write_text('files.hidden = ["a.env"]')
    load("services: {a: {image: a, env_file: a.env}}", files={"a.env": "A=1"})

    assert pending(project) == ["compose: reads your own file a.env"]


def test_credentials_become_secrets(load, repo, project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", f"shell-{KEY}")
    sample = "SECRET_KEY=for-development-only\nDB_PASSWORD=\n"
    load(
        """
        services:
          a:
            image: a:$TAG
            env_file: [.env, tracked.env]
            environment: [API_TOKEN]
            command: run --password=$DB_PASSWORD
            healthcheck: {test: "check '$DB_PASSWORD'"}
            secrets: [token]
          b: {build: {args: [API_TOKEN, URL]}}
        secrets: {token: {environment: API_TOKEN}}
        """,
        files={".env.example": sample, ".env": "TAG=1", "tracked.env": "MAIL_PASSWORD=", **IGNORED},
    )
    lines = [sample, f"DB_PASSWORD='{KEY}'", "URL=db://u:${DB_PASSWORD}@db", "TAG=bookworm-slim"]
    repo.write(".env", "\n".join(lines))
    repo.write("tracked.env", f"MAIL_PASSWORD=mail-{KEY}")
    assert len(pending(project)) == 7
    repo.trust()

    config = project.config()
    a = config.services["a"]

    assert KEY.encode() not in msgspec.json.encode(config)
    assert {name: resolve(name, it.source, repo.path) for name, it in config.secrets.items()} == {
        "DOTENV_DB_PASSWORD": KEY,
        "DOTENV_MAIL_PASSWORD": f"mail-{KEY}",
        "LOCAL_API_TOKEN": f"shell-{KEY}",
    }
    assert (a.image, a.env["SECRET_KEY"]) == ("a:bookworm-slim", "for-development-only")
    assert a.env["URL"] == "db://u:${DOTENV_DB_PASSWORD}@db"
    assert a.command == ("run", "--password=${DOTENV_DB_PASSWORD}")
    assert a.healthcheck.command == ("/bin/sh", "-c", "check '${DOTENV_DB_PASSWORD}'")
    assert parse_image(config.services["b"].image).secrets == (("API_TOKEN", "env://API_TOKEN"),)
    assert "build.args.URL (a credential" in project_source(repo.path).warning
    assert a.volumes[0].text == "${LOCAL_API_TOKEN}"

    # An edit that takes one more needs trust again.
    repo.write(".env", repo.read(".env") + f"\nNEW_KEY=new-{KEY}")
    assert [line.partition(":")[0] for line in pending(project)] == ["secrets.DOTENV_NEW_KEY"]


@pytest.mark.parametrize(
    ("keys", "files", "message"),
    [
        ("image: example.com/$API_KEY", {}, "a credential cannot be used here"),
        ("volumes: ['./$API_KEY:/a']", {}, "a credential cannot be used here"),
        ("environment: ['$API_KEY=1']", {}, "a credential cannot be used here"),
        ("ports: [$WORD]", {}, "from outside the repository is not valid"),
        ("env_file: a.local", {"a.local": f"A=1\n{KEY} !"}, "a.local, line 2: expected NAME=value"),
        ("env_file: a.local", {"a.local": f"A='{KEY}"}, "a.local, line 1: the quote"),
        ("env_file: a.local", {"a.local": f"A=${{B?{KEY}}}"}, "B needs a value"),
        ("env_file: a.local", {"a.local": f"PASSWORD=$WORD{{{KEY}"}, "cannot be kept out"),
        (
            "user: root",
            {"compose.override.yaml": f"services:\n  a:\n    environment: [API_KEY={KEY}]"},
            "compose.override.yaml, line 3: services.a.environment: this looks like a credential",
        ),
        (
            "user: root",
            {"compose.override.yaml": f"services: {{a: {{command: [run, --password, {KEY}]}}}}"},
            "this looks like a credential",
        ),
    ],
)
def test_no_error_shows_a_value_of_the_users(load, repo, monkeypatch, keys, files, message):
    monkeypatch.setenv("WORD", "private")
    service = keys if keys.startswith("image") else f"image: a\n    {keys}"

    with pytest.raises(ConfigError, match=message) as raised:
        load(
            f"services:\n  a:\n    {service}", files={".env": f"API_KEY={KEY}", **files, **IGNORED}
        )

    assert KEY not in str(raised.value) + raised.value.hint
    assert "private" not in str(raised.value)


def test_an_ignored_override_file_needs_trust(load, repo, project):
    override = "services: {a: {ports: ['5433:5432'], environment: {POSTGRES_PASSWORD: postgres}}}"
    load("services: {a: {image: a}}", files={"compose.override.yaml": override, **IGNORED})

    assert pending(project) == ["compose: reads your own file compose.override.yaml"]
    assert project_source(repo.path).config().services["a"].localhost == ("5433:5432",)
