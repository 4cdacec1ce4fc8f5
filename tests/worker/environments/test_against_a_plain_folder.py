"""Random steps, with a plain folder and plain git as the model."""

import itertools
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from hutch.errors import Error
from hutch.sdk.store import Store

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
