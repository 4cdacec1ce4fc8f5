"""Random steps, with a plain folder and plain git as the model.

`HUTCH_TEST_SEQUENCES=5000@200` runs 5,000 sequences, from the seed 200 on.
"""

import ast
import itertools
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from hutch.errors import Error
from hutch.sdk.store import Store
from tests.support import file_operations
from tests.support.file_operations import apply, describe

names = st.sampled_from(["a", "b", "c d", "skip"])
paths = st.lists(names, min_size=1, max_size=3).map(lambda parts: f"'{'/'.join(parts)}'")
RENAME = "perl -e 'rename $ARGV[0], $ARGV[1]'"
changes = st.one_of(
    st.builds('mkdir -p "$(dirname {0})"; echo {1} >> {0}'.format, paths, st.integers(0, 9)),
    st.builds("mkdir -p {}".format, paths),
    st.builds((RENAME + " {} {}").format, paths, paths),
    st.builds("ln -sT nowhere/{} {}".format, st.integers(0, 9), paths),
    st.builds("cp {} linked && ln -f linked linked-too".format, paths),
    st.builds("chmod {} {}".format, st.sampled_from(["755", "700", "u+x"]), paths),
    st.builds("rm -rf {}".format, paths),
    st.builds("rm -rf {0}; mkdir {0}".format, paths),
)
LIST = (
    "find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + "
    "| LC_ALL=C sort"
)


def test_an_environment_behaves_like_a_plain_folder(own_home, repo, project, tmp_path):
    repo.write("a/b/c d", "from the base")
    repo.write("b/a", "too")
    repo.write(".gitignore", "skip\n")
    repo.commit()

    copies = itertools.count()

    class Steps(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.env, self.folder = project.create(), tmp_path / "model"
            shutil.rmtree(self.folder, ignore_errors=True)
            self.past = {0: self.copy(repo.path)}
            self.restore(0)

        def copy(self, source):
            target = tmp_path / f"copy-{next(copies)}"
            return shutil.copytree(source, target, True, shutil.ignore_patterns(".git"))

        def restore(self, step):
            shutil.rmtree(self.folder, ignore_errors=True)
            shutil.copytree(self.past[step], self.folder, symlinks=True)

        def outside(self, script):
            argv = ["sh", "-c", f"umask 022; {script}"]
            return subprocess.run(argv, cwd=self.folder, capture_output=True, text=True).stdout

        @rule(scripts=st.lists(st.lists(changes, min_size=1, max_size=4), min_size=1, max_size=4))
        def change(self, scripts):
            for script in map("; ".join, scripts):
                self.outside(script)
                self.past[self.env.run(script).step.step] = self.copy(self.folder)

        @rule(path=paths, text=st.text("xy", max_size=2))
        def write(self, path, text):
            script = f'mkdir -p "$(dirname {path})" && printf "{text}" > {path} && echo written'
            if self.outside(script):
                self.past[self.env.write(path.strip("'"), text).step] = self.copy(self.folder)
            else:
                with pytest.raises(Error):
                    self.env.write(path.strip("'"), text)

        @rule()
        def deepen(self):
            for number in range(8):
                self.env.write("/tmp/filler", str(number))

        @rule()
        def go_live_or_quiet(self):
            self.env.stop() or self.env.start("sleep 600")

        @rule(data=st.data(), by_forking=st.booleans())
        def go_back(self, data, by_forking):
            step = list(self.past)[data.draw(st.integers(0, 99)) % len(self.past)]
            if by_forking:
                parent, self.env = self.env, self.env.fork(step)
                parent.delete(force=True)
                self.past = {n: copy for n, copy in self.past.items() if n <= step}
            else:
                self.env.rewind(step)
            self.restore(step)

        @rule(thin=st.booleans())
        def collect(self, thin):
            Store().collect(thin=thin)
            if thin:
                last = self.env.inspect().step
                self.past = {n: copy for n, copy in self.past.items() if n > last - 20}
                self.past[last] = self.copy(self.folder)

        @invariant()
        def sealed_layers_and_branch_agree_with_the_model(self):
            sealed = self.env.fork(temporary=True)
            assert sealed.run(LIST).stdout == self.outside(LIST)
            sealed.delete(force=True)
            self.env.diff()
            index = tmp_path / "index"
            index.unlink(missing_ok=True)
            git = f"GIT_INDEX_FILE={index} git --git-dir={repo.path}/.git --work-tree=."
            tree = self.outside(f"{git} add -A && {git} write-tree").strip()
            assert repo.git("rev-parse", f"hutch/{self.env.id}^{{tree}}") == tree

        def teardown(self):
            assert Store().check() == []
            self.env.delete(force=True)

    quick = settings(
        derandomize=True,
        max_examples=5,
        stateful_step_count=14,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Steps, settings=quick)
    assert Store().check() == []


COUNT, _, FIRST_SEED = os.environ.get("HUTCH_TEST_SEQUENCES", "200").partition("@")
SEEDS = range(int(FIRST_SEED or 0), int(FIRST_SEED or 0) + int(COUNT))
BATCH = 50
TOP = "top"
CHECKOUT = [("put", "top/a/b/c", "checkout"), ("put", "top/b/a", "too")]
FURNISHING = [
    [("put", "top/c/a", "1"), ("put", "top/c/b", "2"), ("put", "top/a/a", "linked")],
    [("enlarge", "top/c/a", ""), ("enlarge", "top/c/b", ""), ("enlarge", "top/b/a", "")],
    [("append", "top/c/a", "delta"), ("append", "top/b/a", "delta")],
    [("link", "top/a/a", "top/b/b"), ("setxattr", "top/c", "x"), ("setxattr", "top/c/a", "y")],
    [("age", f"top/{path}", 5) for path in ("a", "a/a", "a/b", "b", "c", "c/a", "c/b")],
]
BALLAST = [("put", "/tmp/x", ""), ("truncate", "/tmp/x", 9 << 20), ("link", "/tmp/x", "/tmp/large")]
"""With this in a layer, none of that layer's links is copied ahead of a mount."""


class Sequence:
    """The same random operations on an environment and on the current folder."""

    def __init__(self, seed, env):
        self.seed, self.env, self.random = seed, env, random.Random(seed)
        self.done = [*CHECKOUT, *itertools.chain(*FURNISHING)]
        self.past = {env.inspect().step: self.done}
        """The operations that lead to each step."""
        self.story = []
        self.has_ballast = seed % 2 == 1

    def go_on(self):
        self.rebuild_folder()
        actions = [self.run, self.use_file_tool, self.go_back, self.fork, self.deepen, self.start]
        for action in self.random.choices(actions, [10, 3, 3, 1, 2, 1], k=3):
            self.story.append(action.__name__)
            action()

    def rebuild_folder(self):
        apply([("remove", TOP), *self.done])

    def path(self, exists=0.8):
        if self.random.random() < exists and (present := sorted(describe(TOP))[1:]):
            return self.random.choice(present)
        return "/".join([TOP, *self.random.choices("abc", k=self.random.randint(1, 3))])

    def operation(self):
        choose, text = self.random.choice, str(self.random.randrange(100))
        old, new = self.path(), self.path(exists=0.2)
        return choose(
            [
                *[("put", new, text), ("append", old, text), ("remove", old)] * 2,
                *[("rename", old, new), ("link", old, new)] * 2,
                *[("age", old, self.random.randrange(file_operations.OLD))] * 2,
                (choose(["replace", "write_mapped", "enlarge"]), old, text),
                ("append", old, ""),
                (choose(["renew", "rmdir", "removexattr"]), old),
                (choose(["mkdir", "mkdir", "mkfifo"]), new),
                ("symlink", new, choose(["a", "b/c", "nowhere"])),
                ("truncate", old, choose([0, 1, 9, 90_000, 120_000])),
                ("setxattr", old, text),
                ("chmod", old, choose([0o700, 0o755, 0o2775])),
                (
                    "chown",
                    old,
                    *([choose([0, 7]), choose([0, 8])] if os.getuid() == 0 else [-1] * 2),
                ),
            ]
        )

    def run(self, given=None):
        before, operations = describe(TOP), list(given or ())
        errors = apply(operations)
        for _ in range(self.random.randint(1, 8) if given is None else 0):
            operations.append(self.operation())
            errors += apply(operations[-1:])
        self.story.append(operations)
        result = run_operations(self.env, operations, self.has_ballast)
        assert result.exit_code == 0, f"{result.stderr}\n{self}"
        seen_before, seen_errors, seen_after = ast.literal_eval(result.stdout)
        self.compare(seen_before, before, "before")
        assert seen_errors[: len(errors)] == errors, str(self)
        after = describe(TOP)
        for path in before.keys() & after.keys() & seen_after.keys() if self.has_ballast else ():
            # A file that has only lost names may keep its count until the step ends.
            old, new = before[path]["links"], after[path]["links"]
            if old and new and seen_after[path]["links"] == old > new:
                seen_after[path]["links"] = new
        self.compare(seen_after, after, "after")
        assert not [note for note in result.step.notes if "link count" in note], str(self)
        self.note(result.step, operations)

    def compare(self, inside, outside, when):
        differences = [
            f"{path}\n  inside:  {inside.get(path)}\n  outside: {outside.get(path)}"
            for path in sorted({*inside, *outside})
            if inside.get(path) != outside.get(path)
        ]
        if differences:
            pytest.fail("\n".join([f"{when} the last command of {self}", *differences]))

    def use_file_tool(self):
        path = self.path()
        operation = self.random.choice([("put", path, "tool"), ("remove", path)])
        tool = self.env.write if operation[0] == "put" else self.env.delete_file
        self.story.append(operation)
        if apply([operation]) == [0]:
            self.note(tool(*operation[1:]), [operation])
        else:
            with pytest.raises(Error):
                tool(*operation[1:])

    def go_back(self):
        step = self.random.choice(list(self.past))
        self.story.append(step)
        self.done = self.past[step]
        self.rebuild_folder()
        if self.random.random() < 0.5:
            self.note(self.env.rewind(step), [])
        else:
            self.past = {number: done for number, done in self.past.items() if number <= step}
            self.fork(step)

    def fork(self, step=None):
        parent, self.env = self.env, self.env.fork(step)
        parent.delete(force=True)

    def deepen(self):
        """Enough steps for layers to be merged."""
        for number in range(10):
            self.env.write("/workdir/skip", str(number))

    def start(self):
        """Layers are then copied from a mount that stays in use."""
        self.env.start(["sleep", "600"])

    def note(self, step, operations):
        self.past[step.step] = self.done = [*self.done, *operations]

    def __str__(self):
        return f"HUTCH_TEST_SEQUENCES=1@{self.seed}: {self.story}"


def run_operations(env, operations, with_ballast=False):
    if with_ballast:
        operations = [*operations, ("remove", "/tmp/large"), *BALLAST]
    return env.run(["python3", "-IS", "operations.py", TOP, repr(operations)])


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_no_sequence_differs_from_a_plain_folder(
    own_home, repo, project, cli, tmp_path, monkeypatch, request, first
):
    """The sequences of a batch take turns, so that they share each restart and collection."""
    for _, path, text in CHECKOUT:
        repo.write(path, text)
    repo.write("operations.py", Path(file_operations.__file__).read_text())
    repo.write(".gitignore", "skip\n")
    repo.commit()
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(umask))
    templates = [project.create(), project.create()]
    for with_ballast, template in enumerate(templates):
        for operations in FURNISHING:
            run_operations(template, operations, with_ballast)
        for number in range(5):  # The first merge is then two steps away.
            template.write("skip", str(number))
    seeds = range(first, min(first + BATCH, SEEDS.stop))
    sequences = [Sequence(seed, templates[seed % 2].fork()) for seed in seeds]
    for template in templates:
        template.delete(force=True)

    for sequence in sequences:
        sequence.go_on()
    cli("worker", "stop")
    for sequence in sequences:
        sequence.go_on()
    Store().collect(thin=True)
    for sequence in sequences:
        sequence.rebuild_folder()
        sequence.env.stop()
        sequence.run([])

    assert Store().check() == []
