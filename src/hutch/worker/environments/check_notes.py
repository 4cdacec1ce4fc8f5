"""Notes on how the files that a check saw differ from the merge's, or the environment's."""

import posixpath

from hutch.core.records import Step
from hutch.core.summaries import is_cut, short_list
from hutch.core.text import one_line, path_from_text
from hutch.worker.environments.environment import Environment

_MOST_NAMED = 20


def rewritten_files(who: str, step: Step) -> list[str]:
    """New files are left out: they are a command's output, which the user's run makes too."""
    paths = [one_line(each.path, 200) for each in step.files if each.change != "added"]
    if not paths:
        return []
    names = short_list(paths, _MOST_NAMED, is_partial=is_cut(step, "files"))
    return [
        f"{who} changed tracked files, and those changes will not be merged: {names}. "
        "Run it in the environment to make them part of the work."
    ]


def absent_ignored_files(env: Environment, clean: Environment) -> list[str]:
    """The ignored files that steps of `env` wrote, and that it still has while `clean` does not."""
    state = env.state
    steps = env.history.read_steps(state.record, range(state.step, 0, -1))
    written = {each["path"]: None for step in steps for each in step.details.get("ignored", ())}

    def existing(where: Environment) -> set[str]:
        view, top = where.view(), where.config.workdir
        inside = {it: posixpath.normpath(f"{top}/{path_from_text(it)}") for it in written}
        return {path for path, whole in inside.items() if path and view.find(whole.strip("/"))}

    if not (absent := sorted(existing(env) - existing(clean))):
        return []
    names = short_list([one_line(path, 200) for path in absent], _MOST_NAMED)
    return [
        f"The checks lacked files that {env.id} has and git ignores: {names}. "
        "If they need one, `git add -f` it there, or have `install` make it."
    ]
