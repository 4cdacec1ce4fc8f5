"""The commit that a merge makes. It is the user's own, so it is signed if theirs are."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from hutch.client.git.command import git_error
from hutch.client.git.receipts import TRAILER
from hutch.client.git.refs import WAIT_FOR_LOCKS
from hutch.client.git.repository import Repository
from hutch.client.git.snapshots import temporary_index
from hutch.core.text import one_line
from hutch.errors import Conflict, Error

_MAX_SUBJECTS = 40


def squash_message(env: str, title: str, subjects: Sequence[str]) -> str:
    """One message for all of an environment's commits, given oldest first."""
    points = list(dict.fromkeys(filter(None, (one_line(subject, 100) for subject in subjects))))
    title = one_line(title) or (points[0] if len(points) == 1 else f"Take the work of {env}")
    lines = [f"- {point}" for point in points[:_MAX_SUBJECTS] if point != title]
    if len(points) > _MAX_SUBJECTS:
        lines.append(f"- and {len(points) - _MAX_SUBJECTS:,} more")
    return "\n\n".join(filter(None, (title, "\n".join(lines), f"{TRAILER}: {env}")))


def write_commit(
    repository: Repository,
    tree: str,
    parents: Sequence[str],
    message: str,
    author: Mapping[str, str] = {},
) -> str:
    """`author` holds git's variables for an author other than the user."""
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
    variables = {**fallbacks, **author}
    return repository.git("commit-tree", *options, tree, input=text, variables=variables)


def run_commit_hooks(
    repository: Repository, tree: str, message: str, *, squash: bool
) -> tuple[str, str]:
    """Run the hooks that precede a commit. Returns the tree and the message that they leave."""
    with temporary_index(repository) as index:
        message_file = Path(index["GIT_INDEX_FILE"]).with_name("MERGE_MSG")
        message_file.write_bytes(os.fsencode(message + "\n"))
        repository.run("read-tree", tree, variables=index)
        for hook in (
            ["pre-commit" if squash else "pre-merge-commit"],
            ["prepare-commit-msg", "--", str(message_file), "squash" if squash else "merge"],
            ["commit-msg", "--", str(message_file)],
        ):
            command = ("hook", "run", "--ignore-missing", *hook)
            done = repository.run(*command, hooks=True, check=False, variables=index)
            if done.returncode:
                stderr = done.stderr.decode(errors="replace").strip()
                raise Error(
                    f"the {hook[0]} hook refused the merge" + (f":\n{stderr}" if stderr else ""),
                    hint="Nothing was changed. Mend that in the environment, or leave out --hooks.",
                )
        return repository.git("write-tree", variables=index), os.fsdecode(message_file.read_bytes())


def prepare_message(repository: Repository, message: str) -> None:
    """Leave a message for the next `git commit`, which drops lines that look like comments."""
    settings = repository.settings
    comment = settings.get("core.commentstring") or settings.get("core.commentchar") or "#"
    lines = (" " * line.startswith(comment) + line for line in message.split("\n"))
    (repository.git_folder / "MERGE_MSG").write_bytes(os.fsencode("\n".join(lines) + "\n"))


def advance_head(
    repository: Repository, old: str | None, new: str, reason: str, refs: Mapping[str, str]
) -> None:
    """Move the current branch and set some other refs, all or none."""
    lines = [f"update HEAD {new} {old or '0' * len(new)}"]
    lines += [f"update {r} {oid}" for r, oid in {**refs, "ORIG_HEAD": old}.items() if oid]
    command = (*WAIT_FOR_LOCKS, "update-ref", "-m", reason, "--stdin")
    done = repository.run(*command, input=os.fsencode("\n".join(lines) + "\n"), check=False)
    if done.returncode and (now := repository.resolve("HEAD")) != new:
        if now == old:
            raise git_error(done.stderr)
        raise Conflict(
            "your branch got another commit during the merge",
            hint="Nothing was changed. Try again.",
        )


def run_post_merge_hook(repository: Repository, *, squash: bool) -> None:
    hook = ("post-merge", "--", str(int(squash)))
    repository.run("hook", "run", "--ignore-missing", *hook, hooks=True, check=False)
