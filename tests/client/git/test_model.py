"""Random edits, commits, syncs, hand-overs and rewrites of history, against plain git.

The oracle is a second clone. It holds the agent's edits alone, as ordinary commits, and treats
every hand-over as a true merge, so git itself knows what is pending there.

HUTCH_TEST_SEQUENCES=COUNT or COUNT@FIRST_SEED chooses the sequences.
"""

import os
import random
import subprocess
from typing import NamedTuple
from unittest.mock import patch

import pytest

from hutch.errors import Conflict
from tests.client.git.test_plain_work import without_fast_paths

COUNT, _, FIRST = os.environ.get("HUTCH_TEST_SEQUENCES", "200").partition("@")
SEEDS = range(int(FIRST or 0), int(FIRST or 0) + int(COUNT))
BATCH = 25

# A place is a whole file, or a line of `lines`.
SHARED_PLACES = ["new", "dir/new", "f", "g", 8, 16]
USERS_PLACES = ["mine", "h", 1]
WAYS_TO_GIVE_UP = ["git restore -s HEAD -SW .", "git checkout -q -f", "git reset -q --merge"]


def sh(folder, script):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout.split()


def edit(place, text):
    if isinstance(place, int):
        return f"sed -i '{place}s/.*/{text}/' lines"
    return f"mkdir -p dir; echo {text} > {place}" if text else f"rm -f {place}"


class State(NamedTuple):
    """One of the user's commits."""

    commit: str
    taken: int = 0
    """How many of the agent's edits it holds."""
    how: str = "edit"


class Sequence:
    def __init__(self, seed, repo, oracle, project, root):
        self.random, self.repo, self.oracle = random.Random(seed), repo.path, oracle
        self.log, self.texts = [f"seed {seed}"], (f"text-{seed}-{n}" for n in range(1000))
        self.history, self.dropped = [State(root)], []
        self.work, self.steps, self.messages = [root], [None], {}
        self.users_places, self.agents_places = set(), set()
        self.synced = None
        sh(oracle, f"git reset -q --hard {root}")
        self.commit(f"git reset -q --hard {root}; {edit('h', next(self.texts))}")
        self.env = project.create()

    def run(self):
        self.agent_edits()
        for move in range(self.random.randint(3, 6)):
            # Or a commit made again within a second would be the dropped one, or the agent's own.
            with patch.dict(os.environ, TZ=f"UTC+{move + 1}"):
                self.random.choice(self.moves())()
        self.compare()
        self.env.delete(force=True)

    def moves(self):
        moves = [self.agent_edits, self.user_edits, self.hand_over, self.hand_over, self.sync]
        return moves + [self.reset, self.amend, self.revert, self.rebase] * (len(self.history) > 1)

    @property
    def head(self):
        return self.history[-1]

    def commit(self, script, taken=None, how="edit"):
        commit = f"git add -A; git commit -q --allow-empty -m {next(self.texts)}"
        self.record(f"{script}; {commit}", taken, how)

    def record(self, script, taken, how):
        commit = sh(self.repo, f"{script}; git rev-parse HEAD")[-1]
        self.history.append(State(commit, self.head.taken if taken is None else taken, how))

    def expected(self):
        """The merged tree, whether it has conflicts, and the files that differ from the user's."""
        head, taken = self.head.commit, self.work[self.head.taken]
        tree, *rest = sh(
            self.oracle,
            f"ours=$(git commit-tree -m ours -p {taken} {head}^{{tree}});"
            "set -- $(git merge-tree --write-tree --name-only --no-messages $ours HEAD || :);"
            f"echo $@ --; git diff-tree -r --name-only {head} $1",
        )
        return tree, rest[0] != "--", set(rest) - {"--"}

    def compare(self):
        _, conflicts, files = self.expected()
        diff = self.env.diff()
        with without_fast_paths():
            assert diff == self.env.diff()
        (listed,) = self.env.project.list_work()
        if files:
            assert listed.work == ("conflict" if conflicts else "pending")
        else:
            assert listed.work in ("merged", "empty")
        assert {each.path for each in self.env.changes().files} == files
        assert self.env.has_unmerged_work() == bool(files)

    def agent_edits(self):
        if not (places := [each for each in SHARED_PLACES if each not in self.users_places]):
            return
        place = self.random.choice(places)
        deletes = place == "g" and self.random.random() < 0.5
        script = edit(place, "" if deletes else next(self.texts))
        self.agents_places.add(place)
        if deletes:
            self.users_places.add(place)  # Nothing more happens to it inside.
        commit = f"git add -A; git commit -q -m agent-{len(self.work)}"
        self.work += sh(self.oracle, f"{script}; {commit}; git rev-parse HEAD")
        if commits := self.random.random() < 0.4:
            self.messages[len(self.work) - 1] = f"agent-{len(self.work) - 1}"
        self.log.append(f"agent: {script}" + "; commit" * commits)
        result = self.env.run(f"{script}; {commit}" if commits else script)
        assert result.exit_code == 0, result.stderr
        self.steps.append(result.step.commit)

    def user_edits(self, first=":"):
        place = self.random.choice([*USERS_PLACES, *sorted(self.agents_places, key=str)])
        self.users_places.add(place)
        self.log.append(f"user: edit {place}")
        self.commit(f"{first}; {edit(place, next(self.texts))}")

    def give_up(self):
        """The commit that follows a hand-over is the one that could be taken to conclude it."""
        self.log.append(how := self.random.choice(WAYS_TO_GIVE_UP))
        self.user_edits(f'{how}; test -z "$(git status -s)"')

    def sync(self):
        # The oracle never syncs, so the user's edits to the agent's places would set them apart.
        if self.users_places & self.agents_places:
            return
        how = self.random.choice([{}, {"rebase": True}])
        self.log.append(f"sync {how}")
        steps = self.env.sync(**how)
        if any(step.details["conflicts"] for step in steps):
            self.log.append("abort")
            assert self.env.run("git merge --abort || git rebase --abort").exit_code == 0
        else:
            self.synced = self.head
            self.steps = [None] * len(self.steps)

    def hand_over(self):
        how = self.random.choice(["merge", "squash", "rebase", "apply", "forge", "pick"])
        self.log.append(how)
        tree, conflicts, files = self.expected()
        if how in ("forge", "pick"):
            return None if conflicts or not files else self.take_by_hand(how, tree)
        take = {"merge": {}, "squash": {"squash": True}, "rebase": {"rebase": True}}.get(how)
        if conflicts:
            with pytest.raises(Conflict):
                self.env.apply() if take is None else self.env.merge(**take)
            if how in ("apply", "squash"):
                return self.give_up()
            assert sh(self.repo, "git reset -q --merge; git status -s; git rev-parse HEAD") == [
                self.head.commit
            ]
            return None
        result = self.env.apply() if take is None else self.env.merge(**take)
        assert {each.path for each in result.files} == files
        if not files:
            return None
        if how == "apply" and self.random.random() < 0.3:
            return self.give_up()
        before = self.head
        commit = "git commit -q -m applied; " * (take is None)
        found = sh(self.repo, f"{commit}git status -s; git log --format='%H %T %s' --topo-order")
        assert found[1] == tree and not set(found) & set(self.dropped)
        is_merge = how == "merge" and "Merge" in found[2]
        self.history.append(State(found[0], len(self.work) - 1, "merge" if is_merge else "copy"))
        if how == "rebase" and not self.synced:
            new = found[: found.index(before.commit)]
            wanted = [text for number, text in self.messages.items() if number > before.taken]
            kept = [word for word in reversed(new) if word in wanted]
            assert kept == wanted
        return None

    def take_by_hand(self, how, tree):
        if how == "forge":
            fetch = f"git -C {self.oracle} archive {tree} | tar -x"
            self.commit(f"git rm -rq .; {fetch}", len(self.work) - 1, "copy")
        elif step := self.steps[self.head.taken + 1]:
            self.env.changes()  # Fetches the step.
            if not self.users_places & self.agents_places:
                self.commit(f"git cherry-pick -n {step}", self.head.taken + 1, "copy")

    def reset(self):
        self.log.append("reset")
        self.dropped.append(self.history.pop().commit)
        sh(self.repo, f"git reset -q --hard {self.head.commit}")

    def amend(self):
        self.log.append("amend")
        old = self.history.pop()
        self.dropped.append(old.commit)
        script = f"{edit('h', next(self.texts))}; git commit -q -a --amend --no-edit"
        self.record(script, old.taken, old.how)

    def revert(self):
        """Git counts work as merged, reverted or not, once both sides' histories hold it."""
        self.log.append("revert")
        old, before = self.history[-1], self.history[-2]
        if old.how == "merge" or (old.taken != before.taken and self.synced):
            return self.log.pop()
        if old.taken < before.taken:
            return self.log.pop()
        return self.commit(f"git read-tree -m -u {before.commit}", before.taken, "revert")

    def rebase(self):
        """The same trees in new commits, with none of the environment's among their parents."""
        self.log.append("rebase the user's branch")
        old, self.history = self.history[1:], self.history[:1]
        self.dropped += [each.commit for each in old]
        sh(self.repo, f"git reset -q --hard {self.head.commit}")
        for each in old:
            self.commit(f"git read-tree -m -u {each.commit}", each.taken, "copy")


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_hutch_agrees_with_plain_git(repo, project, tmp_path, first):
    repo.write("lines", "".join(f"{number}\n" for number in range(1, 21)))
    for name in ("f", "g", "h"):
        repo.write(name, f"{name}\n")
    root, oracle = repo.commit(), tmp_path / "oracle"
    settings = ("-c", "user.name=Oracle", "-c", "user.email=oracle@example.com")
    repo.git("clone", "--quiet", "--shared", *settings, ".", str(oracle))

    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        sequence = Sequence(seed, repo, oracle, project, root)
        try:
            sequence.run()
        except BaseException as error:
            error.add_note("\n".join(sequence.log))
            raise
