import json

import pytest

from hutch.client.config import preview_config
from hutch.core.config import Config
from hutch.core.records import FileChange, Process
from hutch.errors import ConfigError
from hutch.records.promotion import formats
from hutch.records.promotion.extractor import SetupExtractor
from hutch.records.promotion.manifests import plain_install
from hutch.records.scripts import split_script
from tests.support.sample_records import step

JQ = ["/usr/bin/jq", "/var/lib/dpkg/info/jq.list"]
LISTS = ["/var/lib/apt/lists/main"]


def proposed(*steps):
    finder = SetupExtractor(
        Config(), {"requirements.txt", "src"}, lambda path, number: b"a = 'b'\n"
    )
    finder.extract([step(0), *steps])
    return [f"{line.stage}: {line.command}" for line in finder.lines]


def test_installs_are_cut_out_of_longer_scripts():
    script = "apt-get update && apt-get install -y jq 2>&1 | tail -5 && jq --version && make"

    assert proposed(step(1, script, added=JQ)) == [
        "setup: apt-get update",
        "setup: apt-get install -y jq",
    ]


def test_what_needs_the_source_is_an_install_line():
    assert proposed(
        step(1, "pip install ruff", added=["/usr/local/bin/ruff"]),
        step(2, "pip install -r requirements.txt", added=["/usr/local/lib/x.py"]),
        step(3, "npm ci", added=["/workdir/node_modules/x/a.js"]),
        step(4, "apt-get install -y jq", added=JQ),
        step(5, "make", added=["/workdir/build/a.o", "/tmp/cc1", "/root/.cache/x"]),
    ) == [
        "setup: pip install ruff",
        "install: pip install -r requirements.txt",
        "install: npm ci",
        "setup: apt-get install -y jq",
    ]


def test_each_line_keeps_the_shell_that_it_ran_in():
    script = "cd /workdir && source .venv/bin/activate && pip install six && pytest | tail"

    assert proposed(
        step(1, script, added=["/workdir/.venv/six.py"]),
        step(2, "cd /opt; tar xf /a.tar", added=["/opt/a"], details={"variables": {"A": "b c"}}),
    ) == [
        "install: . .venv/bin/activate && pip install six",
        "install: export 'A=b c' && cd /opt && tar xf /a.tar",
    ]


def kept(number, script, *, details=None, **fields):
    details = {"persistent": True} | (details or {})
    return step(number, script, argv=["/bin/bash", "-c", script], details=details, **fields)


def test_a_line_gets_what_earlier_commands_kept():
    api = {"cwd": "/workdir/api"}
    six = ["/workdir/api/.venv/six.py"]

    assert proposed(
        kept(1, "cd api && source .venv/bin/activate; export A=1"),
        kept(2, "source missing", exit_code=1, details=api),
        kept(3, "apt-get install -y jq", added=JQ, details=api),
        kept(4, "pip install six", added=six, details=api),
        kept(5, "deactivate; unset A; cd ..", details=api),
        step(6, "touch /opt/a", added=["/opt/a"]),
        kept(7, "touch /opt/{b,c}", added=["/opt/b"]),
    ) == [
        "setup: export A=1 && apt-get install -y jq",
        "install: cd api && . .venv/bin/activate && cd /workdir && export A=1 && cd /workdir/api"
        " && pip install six",
        "install: touch /opt/a",
        "install: bash -c 'export A=1 && unset A && touch /opt/{b,c}'",
    ]


def test_a_line_keeps_its_user_or_is_left_out():
    assert proposed(
        kept(1, "touch /opt/a", added=["/opt/a"], details={"user": "root"}),
        kept(2, "touch ~/b", added=["/home/dev/b"], details={"user": "dev"}),
        kept(3, "touch /srv/c", added=["/srv/c"], details={"user": "1234"}),
    ) == ["setup: touch /opt/a", "setup: su dev -s /bin/sh -c 'touch ~/b'"]


def test_output_into_the_projects_files_is_work_and_no_set_up():
    script = "pip install six && pip freeze > ./requirements.txt; echo a >>notes; echo b >/etc/b"
    files = [FileChange("requirements.txt", "modified"), FileChange("notes", "added")]

    assert proposed(step(1, script, added=["/usr/lib/six.py", "/etc/b"], files=files)) == [
        "setup: pip install six",
        "setup: echo b >/etc/b",
    ]


SIX = ["/workdir/.venv/lib/six.py"]


def changed(*paths):
    return [FileChange(path, "modified") for path in paths]


@pytest.mark.parametrize(
    "edit",
    [
        "sed -i s/a/b/ src/f",
        "sed -i '/usr/d' src/*",
        "cd src && echo b > f && cd ..",
        "echo b | tee -a src/f",
        "patch -p1 < /tmp/fix.diff",
        "git apply fix.diff",
        ".venv/bin/black .",
        "uv run ruff format",
        "python fix.py",
        "./fix.sh /etc/b",
        "make fmt",
        "cp /etc/b src/f",
        "sed -i s/a/b/ /etc/b src/f",
    ],
)
def test_no_edit_of_the_source_is_proposed(edit):
    script = f"sed -i s/c/d/ /etc/b; cp src/f ~/f; {edit}; pip install six"
    mixed = step(1, script, added=[*SIX, "/etc/b", "/root/f"], files=changed("src/f"))

    assert [line.rpartition(" && ")[2].removeprefix("install: ") for line in proposed(mixed)] == [
        "sed -i s/c/d/ /etc/b",
        "cp src/f ~/f",
        "pip install six",
    ]
    assert not proposed(step(1, edit, added=SIX, files=changed("src/f")))


def test_an_edit_that_changed_nothing_is_no_set_up_either():
    script = "pip install six && black . && sed -i s/a/b/ src/f && npm run lint -- --fix"

    assert proposed(step(1, script, added=SIX)) == ["install: pip install six"]


def test_a_script_that_edits_and_installs_gives_its_installs():
    ran = [Process(["pip", "install", "six"]), Process(["/usr/bin/pip3", "install", "six"])]

    for script in ("./both.sh", "cat > src/f <<E\nb\nE\npip install six"):
        both = step(1, script, added=SIX, files=changed("src/f"), processes=ran)
        assert proposed(both) == ["install: pip install six"]


@pytest.mark.parametrize(
    ("script", "files", "line"),
    [
        ("sed -i s/a/b/ f; uv add rich", "f pyproject.toml uv.lock", "uv sync"),
        ("uv add --optional=web rich | tail -3", "pyproject.toml", "uv sync --extra web"),
        ("uv sync -q && uv add rich", "pyproject.toml", "uv sync -q"),
        ("uv add a && uv remove b && pytest", "pyproject.toml", "uv sync"),
        ("cd web && npm i -D x", "web/package.json", "cd web && npm install"),
        ("npm install x --prefix web", "web/package.json", "npm install --prefix web"),
        ("npm install -g x", "package.json", "npm install -g x"),
        ("pnpm add x", "package.json pnpm-lock.yaml", "pnpm install"),
        ("cargo add x && cargo build", "Cargo.toml Cargo.lock", "cargo fetch"),
        ("go get a.test/x", "go.mod", "go mod download"),
        ("pip install six > installed.txt", "installed.txt", "pip install six"),
    ],
)
def test_a_new_dependency_is_installed_from_the_manifest(script, files, line):
    assert proposed(step(1, script, added=SIX, files=changed(*files.split()))) == [
        f"install: {line}"
    ]


def test_a_dependency_that_was_added_before_a_failure_is_kept():
    files = changed("pyproject.toml", "uv.lock")
    failed = step(1, "uv add rich && pytest", added=SIX, files=files, exit_code=1)

    assert proposed(failed) == ["install: uv sync"]
    assert plain_install("cd web && npm ci --silent") == "cd web && npm install"


def test_the_proof_fails_for_a_line_that_edits_the_source(env):
    env.write("tool.sh", "touch /etc/tool; sed -i s/Sample/Other/ README.md")
    env.run("sed -i s/Sample/Other/ README.md")
    env.run("sh tool.sh")
    env.run("sed -i s/Other/Sample/ README.md")

    assert env.promote().prove().problems == ["the build edits the source: README.md"]


def test_failed_and_undone_steps_are_left_out():
    assert not proposed(
        step(1, "apt-get update", added=LISTS),
        step(2, "apt-get install -y jq broken", added=JQ, exit_code=100),
        step(3, "touch /etc/a", added=["/etc/a"]),
        step(4, kind="rewind", details={"step": 2}),
        step(5, "mkdir /opt/x; touch /opt/x/y", added=["/opt/x/y"]),
        step(6, "rm -r /opt/x", deleted=["/opt/x"]),
        step(7, "pip install six", added=["/usr/local/lib/six.py"]),
        step(8, "pip uninstall -y six", deleted=["/usr/local/lib/six.py"]),
    )


def test_a_removed_package_leaves_its_line():
    assert proposed(
        step(1, "apt-get install -y vim jq", added=[*JQ, "/usr/bin/vim"]),
        step(2, "apt-get remove -y vim", deleted=["/usr/bin/vim"]),
        step(3, "apt-get remove -y nano", deleted=["/usr/bin/nano"]),
    ) == ["setup: apt-get install -y jq", "setup: apt-get remove -y nano"]


def test_an_install_that_worked_is_kept_from_a_step_that_failed_later():
    failed = step(1, "apt-get install -y jq && make", added=JQ, exit_code=2)

    assert proposed(failed) == ["setup: apt-get install -y jq"]


def test_written_files_and_terminal_visits():
    typed = [Process(["ls"]), Process(["apt", "install", "jq"])]

    assert proposed(
        step(1, kind="write", added=["/etc/x/y.conf"]),
        step(2, kind="terminal", added=JQ, processes=typed),
    ) == [
        "setup: mkdir -p /etc/x && printf %s 'a = '\"'\"'b'\"'\"'\n' > /etc/x/y.conf",
        "setup: apt install jq -y",
    ]


@pytest.mark.parametrize(
    "script",
    [
        "a || b && c",
        "cat <<E\na; b\nE",
        "X=1; echo $X",
        "echo 'a && b'",
        "a |\nb",
    ],
)
def test_a_script_whose_parts_depend_on_each_other_stays_whole(script):
    assert split_script(script) == [script]


def test_the_config_is_written_only_after_the_proof_and_a_yes(project, repo, cli):
    config = '# Ours.\n[checks]\ntool = "test -s /etc/tool.conf" # Needed.\n'
    repo.configure(config, trust=False)
    env = project.create()
    env.run("echo on > /etc/tool.conf")
    env.run("echo half > /etc/half; false")
    env.configure(env={"MODE": "fast"})
    env.run("echo on > /etc/tool.conf")

    done = cli("promote", env.id)
    assert "+ echo on > /etc/tool.conf" in done.stdout and "the checks pass" in done.stdout
    assert repo.read(".hutch/config.toml") == config

    cli("promote", env.id, "--yes")
    assert "# Ours." in repo.read(".hutch/config.toml")
    assert project.create().run("cat /etc/tool.conf /etc/half; echo $MODE").stdout == "on\nfast\n"
    assert not env.promote().changes


def test_a_proposal_that_fails_its_proof_is_not_written(project, repo, cli):
    env = project.create()
    env.run("echo secret > /tmp/scratch")
    env.run("cp /tmp/scratch /etc/kept; true")

    done = cli("promote", env.id, "--yes", check=False)

    assert done.returncode == 1 and "nothing was written" in done.stderr
    assert not (repo.path / ".hutch").exists()
    assert [each.id for each in project.list()] == [env.id]


def test_docker_builds_the_dockerfile(repo, project, cli, busybox_tar, docker):
    repo.write("base.tar", busybox_tar.read_bytes())
    repo.configure('image = "rootfs:base.tar"\n[env]\nWORD = \'say "hi"\'')
    env = project.create()
    env.write("/etc/lines", "FROM x\nRUN y\n")
    env.run("cp README.md /etc/readme")

    cli("promote", env.id, "--dockerfile", "--yes")

    docker.run("build", "--network=none", "--tag=promoted", repo.path)
    script = "cat /etc/lines /etc/readme; echo $WORD"
    shown = docker.run("run", "--rm", "--network=none", "promoted", "sh", "-c", script)
    assert shown == 'FROM x\nRUN y\n# Sample\nsay "hi"\n'
    assert "exists already" in cli("promote", env.id, "--dockerfile", check=False).stderr


def test_the_devcontainer_file_reads_back(repo):
    env, features = {"X": "1$$", "PATH": "/a:${PATH:-/bin}"}, {"./tools/a": {"version": "2"}}
    commands = {"setup": ("a", "b; c"), "install": ("d",)}
    config = Config(image="debian:12", env=env, features=features, **commands)
    repo.write(".devcontainer/devcontainer.json", text := formats.devcontainer(config))

    assert json.loads(text)["onCreateCommand"] == "a && sh -c 'b; c'"
    read = preview_config(repo.path)
    assert (read.image, read.env, read.workdir) == ("debian:12", env, "/workdir")
    assert read.features == features
    assert [*read.setup, *read.install] == ["a && sh -c 'b; c'", "d"]
    with pytest.raises(ConfigError):
        formats.devcontainer(Config())
