import json
import tomllib
from contextlib import closing
from types import SimpleNamespace

import json5
import pytest
from ruamel.yaml import YAML

from hutch.client.git.repository import Repository
from hutch.core.records import Actor, Caller
from hutch.errors import Error
from hutch.integrations.agents.allowed_repositories import AllowedRepositories, RepositoryNotAllowed
from hutch.integrations.agents.catalogue import AGENTS
from hutch.integrations.agents.own_files import uncommitted_work
from hutch.integrations.agents.setup import set_up
from hutch.integrations.agents.undo import record_path
from hutch.tools.session import Session
from hutch.tools.toolbox import Toolbox
from tests.support.repos import small_repo

CLAUDE = """\
{
    // Mine
    "permissions": {"allow": ["Read"], "deny": ["Bash"]},
    "hooks": {
        "Stop": [
            {"hooks": [{"type": "command", "command": "say done"}]} // loud
        ]
    },
    "model": "é"
}
"""
CODEX = """\
# Mine
model = "m"
sandbox_mode = "workspace-write"  # for now

[mcp_servers.other]
url = "http://localhost:1/mcp"

[features]
apps = false
"""
GOOSE = """\
# Mine
extensions:
  developer:
    enabled: true  # for now
    type: builtin
  other:
    args:
    - "a"
GOOSE_MODEL: m
"""
SERVERS = {
    "claude": (".mcp.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "goose": ("~/.config/goose/config.yaml", "extensions"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "opencode": ("opencode.json", "mcp"),
    "copilot": ("~/.copilot/mcp-config.json", "mcpServers"),
    "amazonq": (".amazonq/mcp.json", "mcpServers"),
    "vscode": (".vscode/mcp.json", "servers"),
    "zed": (".zed/settings.json", "context_servers"),
}


class Desk:
    """A repository and an empty home folder."""

    def __init__(self, repo, home):
        self.repo, self.home = repo, home
        self.repository = Repository.discover(repo.path)

    def path(self, name):
        return self.home / name[2:] if name.startswith("~/") else self.repo.path / name

    def write(self, name, text):
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).write_bytes(text.encode())

    def load(self, name):
        loaders = {".toml": tomllib.loads, ".yaml": YAML().load, ".json": json5.loads}
        return loaders[self.path(name).suffix](self.path(name).read_text("utf-8-sig"))

    def files(self):
        found = [*self.home.rglob("*"), *self.repo.path.rglob("*")]
        return {p: p.read_bytes() for p in found if p.is_file() and ".git" not in p.parts}

    def set_up(self, agent, **options):
        return set_up(self.repository.root, agent, **options)


@pytest.fixture
def desk(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "COPILOT_HOME", "GOOSE_PATH_ROOT"):
        monkeypatch.delenv(name, raising=False)
    return Desk(repo, tmp_path / "user")


@pytest.mark.parametrize("agent", AGENTS)
def test_set_up_repeats_and_leaves_no_trace(desk, home, agent):
    before = desk.files()
    desk.set_up(agent, host_tools=True)
    plain = desk.files()
    file, key = SERVERS[agent]
    entry = json.dumps(desk.load(file)[key]["hutch"])
    assert '"stdio"' in entry and str(home) in entry and "--own" not in entry
    assert any(b"environment_create" in data for data in plain.values())
    assert desk.set_up(agent, host_tools=True).changed == []

    desk.set_up(agent)
    assert "--own" in json.dumps(desk.load(file)[key]["hutch"])
    assert desk.set_up(agent).changed == []

    desk.set_up(agent, host_tools=True)
    assert desk.files() == plain
    desk.set_up(agent, remove=True)
    assert desk.files() == before


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("agent", "name", "text"),
    [
        ("claude", ".claude/settings.local.json", CLAUDE),
        ("codex", ".codex/config.toml", CODEX),
        ("goose", "~/.config/goose/config.yaml", GOOSE),
    ],
    ids=["json", "toml", "yaml"],
)
def test_the_rest_of_a_file_is_untouched(desk, agent, name, text, saved):
    desk.write(name, saved(text))
    desk.write("CLAUDE.md", saved("# Notes\n"))
    desk.path(name).chmod(0o600)
    before = desk.files()

    desk.set_up(agent)
    once = desk.files()
    desk.set_up(agent)

    assert desk.files() == once
    assert "hutch" in str(desk.load(name)) and "Mine" in desk.path(name).read_text()
    assert desk.path(name).stat().st_mode & 0o777 == 0o600
    desk.set_up(agent, remove=True)
    assert desk.files() == before


def test_a_set_up_turns_off_the_agents_own_tools(desk):
    desk.write(".claude/settings.local.json", CLAUDE)
    for agent in ("claude", "cursor"):
        desk.set_up(agent)

    claude = desk.load(".claude/settings.local.json")
    assert claude["permissions"]["deny"] == [
        *("Bash", "PowerShell", "Monitor"),
        *("Edit", "Write", "NotebookEdit", "EnterWorktree"),
    ]
    assert desk.load(".mcp.json")["mcpServers"]["hutch"]["alwaysLoad"] is True
    commands = [group["hooks"][0]["command"] for group in claude["hooks"]["Stop"]]
    assert commands[0] == "say done" and commands[1].endswith("hutch hook claude || true")
    assert {"Shell(*)", "Write(/**)"} < set(desk.load(".cursor/cli.json")["permissions"]["deny"])


@pytest.mark.parametrize("kind", [None, "platform"])
def test_what_is_turned_off_in_goose_is_a_whole_entry(desk, kind):
    file = "~/.config/goose/config.yaml"
    if kind:
        desk.write(file, GOOSE.replace("builtin", kind))

    desk.set_up("goose")

    extensions = desk.load(file)["extensions"]
    assert extensions["developer"]["type"] == (kind or "builtin")
    for entry in (extensions["developer"], extensions["extensionmanager"]):
        assert entry["enabled"] is False and {"type", "name", "description"} < set(entry)


def test_settings_go_where_goose_and_zed_look(desk, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(desk.path("~/xdg")))
    monkeypatch.setenv("GOOSE_PATH_ROOT", str(desk.path("~/goose")))
    monkeypatch.setattr(
        "hutch.integrations.agents.catalogue.sys", SimpleNamespace(platform="darwin")
    )

    assert desk.path("~/goose/config/config.yaml") in desk.set_up("goose").changed
    assert desk.path("~/.config/zed/settings.json") in desk.set_up("zed").changed


def test_zeds_rules_are_removed_after_another_file_has_come_first(desk):
    before = desk.files()
    for agent in ("zed", "vscode"):
        desk.set_up(agent)
    for agent in ("zed", "vscode"):
        desk.set_up(agent, remove=True)

    assert desk.files() == before


def test_a_repository_is_reachable_while_anything_has_it_registered(desk, cli, tmp_path):
    def reach():
        return AllowedRepositories(tmp_path).open(str(desk.repo.path)).root

    for agent in ("claude", "codex"):
        desk.set_up(agent)
    desk.set_up("claude", remove=True)
    assert reach() == desk.repository.root
    desk.set_up("codex", remove=True)
    with pytest.raises(RepositoryNotAllowed):
        reach()

    cli("init", "--no-pin")
    desk.set_up("claude")
    desk.set_up("claude", remove=True)
    assert reach() == desk.repository.root


def test_shared_rules_stay_until_their_last_reader_goes(desk):
    desk.write("AGENTS.md", "# Notes\n")
    desk.path("GEMINI.md").symlink_to("AGENTS.md")
    for agent in ("codex", "gemini"):
        desk.set_up(agent)
    assert desk.repo.read("AGENTS.md").count("environment_create") == 1

    desk.set_up("codex", remove=True)
    assert "environment_create" in desk.repo.read("AGENTS.md")
    desk.set_up("gemini", remove=True)
    assert desk.repo.read("GEMINI.md") == "# Notes\n" and desk.path("GEMINI.md").is_symlink()


def test_a_colleagues_set_up_can_be_removed(desk, monkeypatch, tmp_path):
    before = desk.files()
    desk.set_up("gemini")
    monkeypatch.setenv("HUTCH_HOME", str(tmp_path / "elsewhere"))

    desk.set_up("gemini")
    assert len(desk.load(".gemini/settings.json")["hooks"]["AfterAgent"]) == 1
    monkeypatch.setenv("HUTCH_HOME", str(tmp_path / "third"))
    desk.set_up("gemini", remove=True)
    assert desk.files() == before


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        (".claude/settings.local.json", '{\n"a": ]\n}', "settings.local.json: line 2"),
        (".claude/settings.local.json", "[]", "settings by name"),
        (".claude/settings.local.json", '{"permissions": {"allow": 3}}', "allow is not a list"),
        ("CLAUDE.md", "<!-- hutch-rules: claude -->\nMine\n", "damaged"),
    ],
)
def test_a_file_that_cannot_be_understood_stops_everything(desk, name, text, complaint):
    desk.write(name, text)
    before = desk.files()

    with pytest.raises(Error, match=complaint):
        desk.set_up("claude")
    assert desk.files() == before


def test_a_link_out_of_the_repository_is_not_written_through(desk):
    desk.write("~/profile", "mine\n")
    desk.path("GEMINI.md").symlink_to(desk.path("~/profile"))

    with pytest.raises(Error, match="leads out of the repository"):
        desk.set_up("gemini")
    assert desk.path("~/profile").read_text() == "mine\n"


def test_the_command_works_from_a_subfolder(desk, cli):
    done = cli("setup", "claude", cwd=desk.path("src"))

    assert "wrote .mcp.json" in done.stdout and "shell and edit tools are off" in done.stderr
    assert "--own" in desk.load(".mcp.json")["mcpServers"]["hutch"]["args"]
    assert "set up already" in cli("setup", "claude", "--strict").stderr
    assert "set up already" in cli("config", "agent", "claude").stderr
    assert "Did you mean codex?" in cli("setup", "codx", check=False).stderr
    assert "Did you mean claude?" in cli("setup", "Claude Code", check=False).stderr
    assert cli("setup", check=False).returncode == 2
    assert "keeps its own shell" in cli("setup", "claude", "--host-tools").stderr
    assert "deny" not in desk.load(".claude/settings.local.json")["permissions"]


@pytest.mark.parametrize("name", [".claude/rules/hutch.md", ".mcp.json"])
def test_a_file_in_utf_16_is_refused_and_left_alone(desk, name):
    desk.write(name, "")
    desk.path(name).write_text("{}\n", "utf-16")
    before = desk.files()

    with pytest.raises(Error, match=f"{name}: it is not UTF-8"):
        desk.set_up("claude")
    assert desk.files() == before


def test_a_yaml_error_names_its_line(desk):
    desk.write(SERVERS["goose"][0], GOOSE.replace("  other", "\tother"))

    with pytest.raises(Error, match=r"config.yaml: line 6: found character '\\t'"):
        desk.set_up("goose")


def test_a_yaml_file_keeps_its_document_marker(desk):
    desk.write(SERVERS["goose"][0], "---\nGOOSE_MODEL: m\n")
    before = desk.files()

    desk.set_up("goose")
    desk.set_up("goose", remove=True)

    assert desk.files() == before


OPENCODE = """\
{
  "permission": {
    "bash": {
      // Safe ones
      "git *": "allow",   /* for now */
      "*": "ask"
    }
  },
  "instructions": [ ],
  "model": "m"
}
"""
ODD_GOOSE = (
    "A:    a\nGOOSE_MODEL: m\nextensions:\n    developer: {enabled: True,   type: builtin}\n"
)
SAVED = {
    "plain": str,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "mixed": lambda text: text.replace("\n", "\r\n", 1),
    "no last newline": str.rstrip,
    "blank lines": lambda text: f"\n{text}\n\n",
}
# An agent, its file, and a later edit of the user's.
FILES = [
    ("opencode", "opencode.jsonc", OPENCODE, ('"m"', '"newer"')),
    ("opencode", "opencode.json", '{"model": "m", "permission": "ask"}\n', ('"m"', '"n"')),
    ("codex", ".codex/config.toml", CODEX.replace('"workspace-write"', "'x'"), ("Mine", "Ours")),
    ("goose", "~/.config/goose/config.yaml", ODD_GOOSE, ("GOOSE_MODEL", "GOOSE_MODE")),
    ("gemini", "GEMINI.md", "# Notes\n\nBe brief.\n", ("Notes", "Rules")),
]


@pytest.mark.parametrize(("agent", "name", "text", "edit"), FILES, ids=[each[1] for each in FILES])
def test_remove_gives_back_every_byte_and_keeps_later_edits(desk, agent, name, text, edit):
    def read():
        return desk.path(name).read_bytes().decode()

    for form, saved in SAVED.items():
        desk.write(name, saved(text))
        for options in ({}, {"host_tools": True}, {}, {"remove": True}):
            desk.set_up(agent, **options)
        assert read() == saved(text), form

        for again in (False, True):
            desk.write(name, saved(text))
            desk.set_up(agent)
            desk.write(name, read().replace(*edit))
            if again:
                desk.set_up(agent)
            desk.set_up(agent, remove=True)
            assert read() == saved(text).replace(*edit), form


@pytest.mark.parametrize("text", ["", "\ufeff", "\n", "{ }"])
def test_a_blank_file_stays(desk, text):
    for name in ("GEMINI.md", ".gemini/settings.json"):
        desk.write(name, text)
    before = desk.files()
    desk.set_up("gemini")
    desk.set_up("gemini", remove=True)
    assert desk.files() == before


def test_what_the_user_adds_after_hutchs_part_stays(desk):
    added = {".codex/config.toml": "# Later\n", "AGENTS.md": "Later\n"}
    desk.write("AGENTS.md", "Notes")
    desk.set_up("codex")
    for name, text in added.items():
        desk.write(name, desk.repo.read(name) + text)

    desk.set_up("codex", remove=True)

    assert desk.repo.read("AGENTS.md") == "Notes\nLater\n"
    assert desk.repo.read(".codex/config.toml") == "# Later\n"


def test_what_was_there_before_is_restored_and_named(desk):
    text = '{"mcp": {"hutch": {"command": ["mine"]}}, "permission": {"bash": "deny"}}'
    desk.write("opencode.json", text)
    desk.set_up("opencode")

    notes = " ".join(desk.set_up("opencode", remove=True).notes)

    assert desk.repo.read("opencode.json") == text
    assert 'still has permission.bash = "deny"' in notes and "Another --remove" in notes


def released_record(desk, agent, name, *made):
    """As the first release wrote it, with no copy of the file."""
    path = record_path(agent, desk.path(name))
    path.parent.mkdir(parents=True, exist_ok=True)
    applied = [
        {"setting": {"kind": kind, "keys": keys.split("."), "value": value, "mark": None}}
        | {"found": found, "before": before}
        for kind, keys, value, found, before in made
    ]
    path.write_text(json.dumps({"made": applied, "existed": True}))


def test_the_first_releases_set_up_is_removed_with_the_committed_comments(desk):
    desk.write("opencode.jsonc", OPENCODE)
    desk.write("AGENTS.md", "Notes")
    desk.repo.git("add", ".")
    desk.repo.git("commit", "-m", "Add settings")
    start, end = OPENCODE.index("{\n      //"), OPENCODE.index("\n  },")
    desk.write("opencode.jsonc", (OPENCODE[:start] + '"deny"' + OPENCODE[end:]).replace('"m"', "1"))
    desk.write("AGENTS.md", "Notes\n\n<!-- hutch-rules: opencode -->\nOld\n<!-- /hutch-rules -->\n")
    bash = ("value", "permission.bash", "deny", 2, {"git *": "allow", "*": "ask"})
    released_record(desk, "opencode", "opencode.jsonc", bash)

    desk.set_up("opencode", remove=True)

    assert desk.repo.read("opencode.jsonc") == OPENCODE.replace('"m"', "1")
    assert desk.repo.read("AGENTS.md") == "Notes"


def test_codex_is_set_up_for_one_repository_and_does_not_require_hutch(desk, tmp_path):
    mine, server = "~/.codex/config.toml", {"command": "hutch", "required": True}
    table = '\n[mcp_servers.hutch]\ncommand = "hutch"\nrequired = true\n'
    desk.write(mine, f'model = "m"\n{table}# Later\n')
    released_record(desk, "codex", mine, ("entry", "mcp_servers.hutch", server, 0, None))
    other = small_repo(tmp_path / "other").path

    assert "each other repository" in " ".join(desk.set_up("codex").notes)
    set_up(other, "codex")

    trusted = {str(path): {"trust_level": "trusted"} for path in (desk.repo.path, other)}
    assert desk.load(mine) == {"model": "m", "projects": trusted}
    assert "required" not in desk.repo.read(".codex/config.toml")
    desk.set_up("codex", remove=True)
    assert list(desk.load(mine)["projects"]) == [str(other)]
    set_up(other, "codex", remove=True)
    assert desk.path(mine).read_text() == 'model = "m"\n# Later\n'

    desk.write(".codex/config.toml", CODEX)
    assert "NOT IN FORCE" in " ".join(desk.set_up("codex").notes)
    assert "projects" not in desk.load(mine)


@pytest.mark.parametrize("own", ["AGENTS.md", "CLAUDE.md"])
def test_no_new_file_hides_the_projects_rules(desk, own):
    desk.write(own, "# Notes\n")
    for agent in AGENTS:
        desk.set_up(agent)

    first_choices = {"AGENTS.md", "CLAUDE.md", ".github/copilot-instructions.md"}
    assert {name for name in first_choices if desk.path(name).exists()} == {own}
    assert "environment_create" in desk.repo.read(".claude/rules/hutch.md")


def test_gemini_is_confined_by_a_policy_and_the_user_is_told_of_trust(desk):
    notes = " ".join(desk.set_up("gemini").notes)

    settings = desk.load(".gemini/settings.json")
    assert "tools" not in settings and "does not trust" in notes
    (rule,) = desk.load(settings["policyPaths"][-1])["rule"]
    assert rule["decision"] == "deny" and "run_shell_command" in rule["toolName"]


def test_only_the_users_work_counts_as_uncommitted(desk):
    desk.write(".mcp.json", "{}\n")
    desk.write("GEMINI.md", "# Notes\n")
    desk.repo.git("add", ".")
    desk.repo.git("commit", "-m", "Add settings")
    desk.write("GEMINI.md", "# My draft\n")
    for agent in ("claude", "gemini", "codex", "zed"):
        desk.set_up(agent)
    assert uncommitted_work(desk.repository) == [" M GEMINI.md"]

    desk.write(".claude/notes.md", "Mine\n")
    desk.write(".mcp.json", desk.repo.read(".mcp.json") + "// Mine\n")
    assert uncommitted_work(desk.repository) == [" M .mcp.json", " M GEMINI.md", "?? .claude/"]


def test_creating_after_a_set_up_raises_no_alarm(desk, cli):
    desk.set_up("claude")
    session = Session(AllowedRepositories(desk.repo.path), caller=Caller(Actor.AGENT))
    with closing(Toolbox(session)) as tools:
        created = tools.call("environment_create", {"title": "A test"})
    assert not created.is_error and "CRITICAL" not in created.text
    assert "left out" not in cli("create").stderr
