"""The commit that a merge makes. It is the user's own, so it is signed if theirs are."""

import os
from collections.abc import Sequence

from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import temporary_index
from hutch.core.text import one_line
from hutch.errors import Error

_MAX_SUBJECTS = 40


def squash_message(env: str, title: str, subjects: Sequence[str]) -> str:
    """One message for all of an environment's commits, given oldest first."""
    points = list(dict.fromkeys(filter(None, (one_line(subject, 100) for subject in subjects))))
    title = one_line(title) or (points[0] if len(points) == 1 else f"Take the work of {env}")
    lines = [f"- {point}" for point in points[:_MAX_SUBJECTS] if point != title]
    if len(points) > _MAX_SUBJECTS:
        lines.append(f"- and {len(points) - _MAX_SUBJECTS:,} more")
    return "\n\n".join(filter(None, (title, "\n".join(lines), f"Hutch-Environment: {env}")))


def write_commit(repository: Repository, tree: str, parents: Sequence[str], message: str) -> str:
    identity = repository.identity()
    fallbacks = {
        variable: value
        for part, value in (("name", identity.name), ("email", identity.email))
        for role in ("author", "committer")
        if (variable := f"GIT_{role}_{part}".upper()) not in os.environ
        if not {f"user.{part}", f"{role}.{part}"} & repository.settings.keys()
    }
    options = [f"-p{parent}" for parent in parents] + ["-S"] * repository.is_set("commit.gpgsign")
    text = os.fsencode(message.rstrip() + "\n")
    return repository.git("commit-tree", *options, tree, input=text, variables=fallbacks)


def run_commit_hooks(
    repository: Repository, tree: str, parents: Sequence[str], message: str, *, squash: bool
) -> tuple[str, str]:
    """Run the hooks that precede a commit. Returns the tree and the message that they leave."""
    message_file = repository.git_folder / "MERGE_MSG"
    message_file.write_bytes(os.fsencode(message + "\n"))
    with temporary_index(repository) as index:
        repository.run("read-tree", tree, variables=index)
        for hook in (
            ["pre-commit" if squash else "pre-merge-commit"],
            ["prepare-commit-msg", "--", str(message_file), "squash" if squash else "merge"],
            ["commit-msg", "--", str(message_file)],
        ):
            command = ("hook", "run", "--ignore-missing", *hook)
            done = repository.run(*command, hooks=True, check=False, variables=index)
            if done.returncode:
                if not squash:
                    (repository.git_folder / "MERGE_HEAD").write_text(f"{parents[-1]}\n")
                stderr = done.stderr.decode(errors="replace").strip()
                raise Error(
                    f"the {hook[0]} hook refused the merge" + (f":\n{stderr}" if stderr else ""),
                    hint="The work is staged. `git commit` completes the merge.",
                )
        tree = repository.git("write-tree", variables=index)
    message = os.fsdecode(message_file.read_bytes())
    message_file.unlink()
    return tree, message


def advance_head(repository: Repository, old: str | None, new: str, reason: str) -> None:
    if old:
        repository.run("update-ref", "ORIG_HEAD", old)
    repository.run("update-ref", "-m", reason, "HEAD", new, old or "")


def run_post_merge_hook(repository: Repository, *, squash: bool) -> None:
    hook = ("post-merge", "--", str(int(squash)))
    repository.run("hook", "run", "--ignore-missing", *hook, hooks=True, check=False)
