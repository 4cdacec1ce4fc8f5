"""What a model is told of the project, besides its task."""

import re
from collections.abc import Callable, Collection

from hutch.core.config import Config
from hutch.core.text import size_text
from hutch.errors import Error
from hutch.integrations.agents.rules import RULES, without_rules
from hutch.sdk.environment import Environment
from hutch.tools.descriptions import CHECKS_NOTE, checks_of, folder_note

AGENTS_FILE = "AGENTS.md"
MAX_AGENTS_BYTES = 32 << 10

_ROLE = """\
You are a software engineer, at work in the environment {id}. The repository is in {workdir}. \
Carry the task through without asking questions, check your work, and end with a short account."""
_TOOL_NAME = re.compile(r"`(environment_[a-z_]+)`")


def system_prompt(env: Environment, config: Config, tools: Collection[str], project: str) -> str:
    """`tools` are the names of those that are offered. `project` is from `read_agents_file`."""
    rules = [line for line in RULES.split("\n") if set(_TOOL_NAME.findall(line)) <= set(tools)]
    role = _ROLE.format(id=env.id, workdir=config.workdir)
    role = f"{role} {folder_note(config)}".strip()
    checks = describe_checks(env, CHECKS_NOTE)
    return "\n\n".join(filter(None, (role, "\n".join(rules), checks, project, config.instructions)))


def describe_checks(env: Environment, heading: str) -> str:
    lines = [f"- {name}: `{command}`" for name, command in checks_of(env).items()]
    return "\n".join([heading, *lines]) if lines else ""


def read_agents_file(env: Environment, most_bytes: int, notice: Callable[[str], object]) -> str:
    """The workspace's `AGENTS.md` under a heading, or nothing. `notice` hears what is left out."""
    name = AGENTS_FILE
    try:
        # On a file system that ignores case, other agents find the file under any spelling.
        files = (each.name for each in env.list_files() if each.kind != "folder")
        if not (name := min((it for it in files if it.lower() == name.lower()), default="")):
            return ""
        text = env.read_bytes(name).decode("utf-8-sig")
    except UnicodeDecodeError:
        notice(f"{name} was not read, because it is not UTF-8. Save it as UTF-8.")
        return ""
    except Error as error:
        notice(f"{name} was not read: {error.message}")
        return ""
    # The rules that `hutch setup` puts there are for an agent that has no environment yet.
    data = without_rules(text.replace("\r\n", "\n").replace("\0", "")).strip().encode()
    if not data:
        return ""
    if len(data) > (most := min(most_bytes, MAX_AGENTS_BYTES)):
        notice(f"Only the first {size_text(most)} of {name} are in the prompt.")
        data = data[:most] + b"\n[It is cut here. Read the rest with environment_file_read.]"
    return (
        f"The project's instructions, from {name}, follow. A subfolder can have an {AGENTS_FILE} "
        f"of its own: read it before you work there.\n\n{data.decode(errors='ignore')}"
    )
