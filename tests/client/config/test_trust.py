import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.client.config.bounds import capped_by, relaxed_bounds
from hutch.client.config.editing import change_config
from hutch.client.config.sources import project_source
from hutch.client.config.trust import Trust
from hutch.core.config import Config, Limits, Network
from hutch.core.network.policy import Policy
from hutch.errors import ConfigError, Untrusted
from hutch.sdk.project import context_of
from hutch.util.user_dirs import config_folder

FILE = ".hutch/config.toml"
BOUNDED = """
[checks]
test = "pytest"
[network]
allow = ["*.example.com"]
deny = ["ads.example.com"]
[files]
read_only = ["a/**"]
hidden = ["b/**"]
[limits]
memory = "2G"
[budget]
steps = 10
requests = { "example.com" = 5 }
"""


def trust(project):
    Trust(context_of(project).repository, project.home, project_source(project.root)).accept()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[secrets.KEY]\nfrom = "cmd://echo hi"', "secrets.KEY: cmd://echo hi, readable inside"),
        ('mounts = [{from = "/srv", to = "/x", writable = true}]', "/srv at /x, writable"),
        ('[databases.main]\nurl = "env://URL"', "databases.main: env://URL, may select"),
        ('model.base_url = "https://example.com"', "model: base_url"),
        ('image = "rootfs:/srv/root.tar"', "image: reads /srv/root.tar"),
        ('image = "localhost:5000/app"', "pulls from localhost:5000"),
        ('services.db.image = "oci:/srv/db"', "services.db.image"),
        ('files.include = [".env"]', "files.include"),
        ('network.allow = ["127.0.0.1:5432"]', "network.allow"),
        ('network.allow = ["10.0.0.0/8"]', "network.allow"),
        ('network.allow = ["wiki.internal"]', "network.allow"),
        ('network.hosts = {"example.com" = "127.0.0.1"}', "network.hosts"),
        ("network.ssh_agent = true", "ssh_agent"),
        ("docker = true", "docker"),
        ("nested = true", "nested"),
        ('runner = "ssh://server"', "runner"),
        ('dependencies.lint = "../lint"', "dependencies.lint"),
    ],
)
def test_what_reaches_the_users_machine_waits_for_trust(repo, project, text, named):
    repo.write(FILE, text)
    with pytest.raises(Untrusted, match=named):
        project.config()

    trust(project)

    assert project.config() != Config()


def test_bounds_and_plain_keys_need_no_trust(repo, project):
    repo.write(FILE, f'image = "python:3.13"\nrunner = "local"\nsetup = ["true"]\n{BOUNDED}')
    project.config()

    tighter = BOUNDED.replace("2G", "1G").replace("*.example", "api.example")
    repo.write(FILE, tighter.replace("[checks]", '[checks]\nlint = "ruff"'))

    assert project.config().limits.memory == 1 << 30


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"pytest"', '"true"', "checks.test: `pytest` is now `true`"),
        ('test = "pytest"', "", "checks.test"),
        ("[network]", '[network]\nmode = "open"', "network.mode: allow is now open"),
        ('"*.example.com"', '"*.com"', r"network.allow: \*.com is new"),
        ('"ads.example.com"', '"ads.example.com:80"', "network.deny"),
        ('"a/**"', '"a/b/**"', "files.read_only"),
        ('hidden = ["b/**"]', "", "files.hidden"),
        ("2G", "3G", "limits.memory: up from 2.0 GB to 3.0 GB"),
        ("steps = 10", "", "budget.steps"),
        ("= 5", "= 6", "budget.requests.example.com"),
    ],
)
def test_loosening_needs_trust_again(repo, project, old, new, named):
    repo.write(FILE, BOUNDED)
    before = project.config()
    repo.write(FILE, BOUNDED.replace(old, new))

    with pytest.raises(Untrusted, match=named):
        project.config()
    trust(project)
    assert project.config() != before


def test_an_agents_merged_edit_cannot_help_itself(repo, project, cli):
    repo.configure('[network]\nmode = "off"', trust=False)
    env = project.create()
    env.delete_file(FILE)
    env.merge()

    assert "network.mode: off is now open" in cli("create", check=False).stderr
    unasked = cli("trust", check=False)
    assert (unasked.returncode, "off is now open" in unasked.stdout) == (1, True)

    cli("trust", "--yes")
    assert project.config() == Config()


def test_trust_does_not_follow_a_changed_link_or_script(repo, project):
    repo.write(FILE, 'mounts = [{from = "data", to = "/x"}]\nsecrets.A.from = "cmd://sh get.sh"')
    repo.write("get.sh", "echo one")
    (repo.path / "data").symlink_to("src")
    trust(project)
    (repo.path / "data").unlink()
    (repo.path / "data").symlink_to("/srv")
    repo.write("get.sh", "echo two")

    with pytest.raises(Untrusted, match=r"mounts: /srv[\s\S]*get\.sh"):
        project.config()


def test_a_devcontainer_reads_the_users_variables_only_once_trusted(repo, project):
    repo.write(".devcontainer.json", '{"postCreateCommand": "echo ${localEnv:HOME}"}')

    with pytest.raises(Untrusted, match=r"reads your \$HOME"):
        project.config()
    with pytest.raises(Untrusted):
        change_config(context_of(project), {"install": [f"echo {os.environ['HOME']}", "make"]})
    change_config(context_of(project), {"image": "debian"})
    with pytest.raises(Untrusted, match=r"reads your \$HOME"):
        project.config()


def test_the_users_own_edit_is_trusted_but_vouches_for_nothing_else(repo, project):
    change_config(context_of(project), {"secrets": {"A": {"from": "env://A"}}})
    assert "A" in project.config().secrets

    repo.write(FILE, repo.read(FILE) + "[network]\nssh_agent = true\n")
    change_config(context_of(project), {"secrets": {"B": {"from": "env://B"}}})

    with pytest.raises(Untrusted) as refusal:
        project.config()
    assert "ssh_agent" in refusal.value.message
    assert "secrets" not in refusal.value.message


def test_trust_can_be_revoked_and_a_damaged_note_trusts_nothing(repo, project, cli):
    repo.configure("network.ssh_agent = true")
    cli("trust", "--revoke")
    with pytest.raises(Untrusted, match="ssh_agent"):
        project.config()

    repo.write(FILE, "")
    (project.home / "trust" / f"{project.id}.json").write_text("{")
    with pytest.raises(Untrusted, match="damaged"):
        project.config()


def test_the_users_config_gives_defaults_and_caps(repo, project):
    config_folder().mkdir(parents=True)
    own = (
        'image = "debian"\non_status = "true"\nenv = {A = "1", B = "1"}\nsecrets.K.from = "env://K"'
    )
    (config_folder() / "config.toml").write_text(own + BOUNDED)
    repo.write(
        FILE,
        """
        env.B = "2"
        network = {allow = ["api.example.com", "example.org"], deny = ["x.example.com"]}
        files.hidden = []
        limits = {memory = "8G", cpus = 1}
        budget = {steps = 5, requests = {"example.com" = 50}}
        """,
    )

    config = project.config()

    assert (config.image, config.env, [*config.secrets]) == ("debian", {"A": "1", "B": "2"}, ["K"])
    assert config.network.allow == ("api.example.com",)
    assert config.network.deny == ("x.example.com", "ads.example.com")
    assert config.files.hidden == ("b/**",)
    assert config.limits == Limits(memory=2 << 30, cpus=1)
    assert (config.budget.steps, config.budget.requests) == (5, {"example.com": 5})

    (config_folder() / "config.toml").write_text("\nimgae = 1")
    with pytest.raises(ConfigError, match=r"hutch/config\.toml, line 2"):
        project.config()


def test_a_project_cannot_leave_the_users_runner_unasked(repo, project):
    config_folder().mkdir(parents=True)
    (config_folder() / "config.toml").write_text('runner = "ssh://server"')
    repo.write(FILE, 'runner = "local"')

    with pytest.raises(Untrusted, match="runner: this machine"):
        project.config()


HOSTS = ["a.example", "b.a.example", "b.example"]
RULES = st.lists(
    st.sampled_from([*HOSTS, "*", "*.example", "*.a.example", "a.example:443"]), max_size=3
)
NETWORKS = st.builds(
    Network,
    mode=st.sampled_from(["open", "allow", "off"]),
    allow=RULES.map(tuple),
    deny=RULES.map(tuple),
)


def reach(network):
    policy = Policy(network)
    return {(host, port) for host in HOSTS for port in (80, 443) if not policy.refusal(host, port)}


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(NETWORKS, NETWORKS)
def test_neither_a_cap_nor_trust_lets_the_network_grow_unseen(first, second):
    old, new = Config(network=first), Config(network=second)

    assert reach(capped_by(new, old).network) <= reach(first) & reach(second)
    assert reach(second) <= reach(first) or any(relaxed_bounds(old, new))


def test_json_lists_what_waits_and_agrees_only_with_yes(repo, cli):
    repo.write(FILE, '[files]\ninclude = [".env"]')
    waiting = {"file": FILE, "asks": ["files.include: copies in .env"], "pulled": []}

    asked = cli("trust", "--json", check=False)

    assert (asked.returncode, asked.json()) == (1, waiting | {"trusted": False})
    assert cli("trust", "--json", "--yes").json() == waiting | {"trusted": True}
    assert cli("trust", "--json").json() == waiting | {"trusted": True, "asks": []}
    assert cli("trust", "--json", "--revoke").json() == waiting | {"trusted": False}
