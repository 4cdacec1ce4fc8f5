"""A monorepo, whose folders have configs of their own."""

import pytest

import hutch
from hutch.client.config import preview_config
from hutch.core.patterns import Patterns
from hutch.errors import ConfigError, Error, NotFound, Untrusted
from hutch.functions.registry import Registry
from hutch.functions.scope import Scope
from hutch.sdk.config import ProjectConfig
from hutch.sdk.trust import TrustReview
from tests.support.tool_fixtures import agent, serve  # noqa: F401

TOP, WEB = ".hutch/config.toml", "web/.hutch/config.toml"


def config_in(repo, folder):
    with hutch.open(repo.path / folder) as project:
        return project.config()


def trust_in(repo, folder):
    with hutch.open(repo.path / folder) as project:
        return TrustReview(project).report(accept=True).asks


def test_an_environment_keeps_to_its_folder_wherever_the_project_is_opened(repo, project):
    repo.write("web/src/app.js", "")
    repo.write(WEB, 'setup = ["pwd > /set-up"]\ninstall = ["pwd > /installed"]\nenv.WHO = "web"\n')
    repo.write(WEB, repo.read(WEB) + 'checks.here = "test -f src/app.js && test $WHO = web"\n')
    repo.configure('env.WHO = "top"\nchecks.top = "false"\nfiles.read_only = ["web/src"]')
    trust_in(repo, "web")
    with hutch.open(repo.path / "web/src") as inside:
        env = project.get(inside.create().id)

    told = env.run("pwd; cat /set-up /installed; echo $WHO").stdout
    assert told.split() == ["/workdir/web", "/workdir", "/workdir/web", "web"]
    assert env.run("touch src/new").exit_code
    assert env.run("pwd", cwd="src").stdout == "/workdir/web/src\n"
    assert env.run("cd ..", persistent=True).folder == "/workdir"
    assert env.run("echo a > top.txt; cd web", persistent=True).folder is None
    env.run("echo b > web.txt", persistent=True)
    assert [(each.name, each.passed) for each in env.check()] == [("here", True)]
    assert [each.check for each in project.list_work()] == ["passed"]
    assert env.replay().first_difference is None

    repo.write(WEB, repo.read(WEB).replace('"web"', '"new"'))
    env.apply_config()
    assert env.fork().run("echo $WHO $PWD").stdout == "new /workdir/web\n"
    assert project.create().run("echo $WHO $PWD").stdout == "top /workdir\n"
    assert project.create(folder="web/src").inspect().config_folder == "web"
    with pytest.raises(NotFound, match="no folder"):
        project.create(folder="..")


def test_functions_and_promote_work_in_the_folder(repo, project):
    repo.write("package.json", '{"scripts": {"lint": "false"}}')
    repo.write("web/package.json", '{"scripts": {"test": "cat package.json"}}')
    repo.write("web/tool.sh", "mkdir /root/tool; touch /root/tool/it")
    repo.write(WEB, "")
    repo.commit()
    env = project.create(folder="web")
    with Registry(env, Scope(stdlib=True)) as registry, pytest.raises(Error, match="no `lint`"):
        registry.call("lint")
    env.run("sh tool.sh")
    env.run("cp web/tool.sh /root/tool/copy", cwd="/workdir")

    proposal = env.promote()

    assert proposal.prove().passed and proposal.write() == repo.path / WEB
    assert config_in(repo, "web").install[0] == "sh tool.sh"


def test_a_folder_cannot_escape_the_bounds_above_it(repo):
    repo.write(TOP, 'network.allow = ["*.example.com"]\nlimits.memory = "1G"\nfiles.hidden = ["a"]')
    repo.write(WEB, 'network.mode = "open"\nlimits.memory = "2G"\nbudget.steps = 5')
    repo.write("web/app/.devcontainer.json", '{"image": "node:22"}')

    config = config_in(repo, "web/app")

    assert (config.image, config.folder) == ("node:22", "web/app")
    assert (config.network.mode, config.network.allow) == ("allow", ("*.example.com",))
    assert (config.limits.memory, config.budget.steps, config.files.hidden) == (1 << 30, 5, ("a",))
    repo.write(TOP, 'limits.memory = "1G"\nfiles.hidden = ["a"]')
    with pytest.raises(Untrusted, match=r"allow is now open \(at the top\)"):
        config_in(repo, "web/app")


def test_trust_holds_across_folders_and_notices_a_removed_config(repo):
    secret = 'secrets.KEY.from = "env://HOME"\n'
    repo.write(TOP, secret + 'checks.test = "pytest"')
    repo.write(WEB, secret + 'checks.test = "npm test"\nnetwork.mode = "off"')
    repo.write("api/.hutch/config.toml", 'files.include = [".env"]')
    trust_in(repo, "")
    assert len(trust_in(repo, "web")) == 1  # Only its checks are new.
    with pytest.raises(Untrusted, match=r"api/.hutch/config.toml") as refused:
        config_in(repo, "api")
    assert "`hutch trust` in api" in refused.value.hint
    assert trust_in(repo, "api") == ["files.include: copies in /api/**/.env"]

    for folder in ("web", "", "api", "web", "api", ""):
        assert config_in(repo, folder).config_folder == folder

    (repo.path / WEB).unlink()
    assert config_in(repo, "")
    with pytest.raises(Untrusted, match=r"off is now open \(in web\)"):
        config_in(repo, "web")
    trust_in(repo, "web")
    assert config_in(repo, "web").checks == {"test": "pytest"}
    with hutch.open(repo.path) as project:
        TrustReview(project).revoke_config()
    with pytest.raises(Untrusted):
        config_in(repo, "api")


def test_a_new_config_in_a_folder_does_not_shed_the_checks_above_it(repo, project):
    repo.write("web app/ui/a.js", "")
    repo.write("web app/ui/.devcontainer.json", "{}")
    repo.configure('checks.top = "test -d .hutch && test ! -e broken"')
    repo.commit()
    env = project.create(folder="web app/ui")
    assert [(each.name, each.passed) for each in env.check()] == [("top", True)]
    env.run("touch /workdir/broken")
    assert [each.passed for each in env.check()] == [False]

    for checks, runs in (("[checks]", "none"), ('checks.top = "true"', "`true`")):
        repo.write(f"web app/{TOP}", checks)
        for folder in ("web app", "web app/ui"):
            with pytest.raises(
                Untrusted, match=rf"web app does not run .* \(top\), and runs {runs}"
            ):
                config_in(repo, folder)
    trust_in(repo, "web app")
    repo.write(TOP, repo.read(TOP) + '\nchecks.more = "true"')
    assert config_in(repo, "web app").checks == {"top": "true"}
    assert config_in(repo, "web app/ui").checks == {"top": "cd ./.. || exit; true"}


def test_paths_start_at_the_folder_of_the_config(repo):
    repo.write(
        "a [b]/.hutch/config.toml",
        """
        image = "dockerfile:Dockerfile?context=.."
        services.db.image = "rootfs:db.tar"
        mounts = [{from = "data", to = "/data"}]
        secrets = {A.from = "file://key", B.from = "cmd://sh token.sh"}
        dependencies.lint = "lint"
        files.read_only = ["*.lock", "src/gen", "../top.txt"]
        """,
    )
    repo.write("a [b]/token.sh", "echo one")
    trust_in(repo, "a [b]")

    config = config_in(repo, "a [b]")

    assert config.image == "dockerfile:a%20%5Bb%5D/Dockerfile?context=."
    assert config.services["db"].image == "rootfs:a [b]/db.tar"
    assert config.mounts[0].source == str(repo.path / "a [b]/data")
    assert config.secrets["A"].source == "file://a [b]/key"
    assert config.dependencies == {"lint": "a [b]/lint"}
    paths = ["a [b]/x/y.lock", "a [b]/src/gen/z", "top.txt", "y.lock", "src/gen/z", "a [b]/top.txt"]
    assert list(filter(Patterns(config.files.read_only).matches, paths)) == paths[:3]
    repo.write("a [b]/token.sh", "echo two")
    with pytest.raises(Untrusted, match=r"secrets.B"):
        config_in(repo, "a [b]")


@pytest.mark.parametrize(
    "line", ['folder = "../.."', 'folder = "/x"', 'files.hidden = ["../../x"]']
)
def test_a_path_above_the_repository_is_refused_with_its_line(repo, line):
    repo.write(WEB, f"\n{line}")
    with pytest.raises(ConfigError, match=f"{WEB}, line 2: .* outside the repository"):
        preview_config(repo.path, "web")


def test_an_agent_gets_the_config_of_its_folder(repo, agent):  # noqa: F811
    repo.write(WEB, "")
    repo.commit()
    agent.create()
    made = agent.json("create", title="Web", environment_source=str(repo.path / "web"))
    assert "/workdir/web" in made["folder_note"]
    assert agent.call("run_cmd", made["id"], command="pwd").startswith("/workdir/web\n")
    assert "folder_note" not in agent.json("create", title="Top")


def test_a_change_goes_to_the_nearest_config(repo):
    repo.write(TOP, 'network.mode = "off"')
    repo.write("web/.devcontainer.json", '{"build": {"dockerfile": "Dockerfile"}}')
    with hutch.open(repo.path / "web") as project:
        before = ProjectConfig(project).preview()
        ProjectConfig(project).add_command("install", "make")
        after = ProjectConfig(project).preview()

    assert (after.image, after.install, after.folder) == (before.image, ("make",), "web")
    assert "make" in repo.read(WEB) and repo.read(TOP) == 'network.mode = "off"'
