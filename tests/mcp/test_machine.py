"""Through a real MCP client: what an agent expects of a machine."""

import re

import pytest

from tests.support import eventually
from tests.support.mcp_client import connect

TEST = """\
import unittest

def double(n):
    return n + 2

class Test(unittest.TestCase):
    def test_double(self):
        result = double(5)
        self.assertEqual(result, 10)

unittest.main()
"""
GET = (
    "python -c 'import urllib.request as r;"
    ' print(r.urlopen("http://localhost:8000/test_it.py").status)\''
)


class Program:
    """A command on a terminal, driven with the tools."""

    def __init__(self, call, command, **arguments):
        self._call = call
        self.screen = call("run_cmd", command=command, tty=True, **arguments)
        self.name = re.search(r"background as (\S+)\.", self.screen)[1]

    def expect(self, text):
        def is_shown():
            if text not in self.screen:
                self.screen = self._call("processes", action="wait", name=self.name, seconds=0.2)
            assert text in self.screen, self.screen
            return True

        eventually(is_shown)
        return self

    def type(self, keys):
        self.screen = self._call("processes", action="input", name=self.name, text=keys)
        return self


def test_an_agent_serves_debugs_forks_and_goes_on(repo):
    repo.write("api/test_it.py", TEST)
    repo.write(".gitignore", ".venv\nnohup.out\n")
    repo.commit()
    with connect(repo.path) as agent:
        name = agent.create()

        def call(tool, **arguments):
            return agent.call(tool, name, **arguments)

        def run(command):
            return call("run_cmd", command=command)

        entered = run("cd api && python3 -m venv --without-pip .venv && source .venv/bin/activate")
        assert "exit code" not in entered and "current folder is /workdir/api" in entered
        assert run("command -v python").startswith("/workdir/api/.venv/bin/python\n")

        started = run("nohup python -m http.server 8000 >/tmp/server.log 2>&1 &")
        server = re.search(r"(\S+) \(running.*http\.server", call("processes"))[1]
        assert server in started
        eventually(lambda: run(GET).startswith("200\n"))

        assert "7 != 10" in run("python test_it.py")
        pdb = Program(call, "python -m pdb test_it.py").expect("(Pdb)")
        pdb.type("break 8\n").expect("Breakpoint 1").type("continue\n").expect("-> result =")
        pdb.type("step\n").expect("--Call--").type("p n * 111\n").expect("555")
        pdb.type("clear 1\n").expect("Deleted").type("import os; os._exit(3)\n")
        pdb.expect("exit code 3")

        parent, name = name, agent.json("fork", name)["id"]
        call("file_edit", target_file="api/test_it.py", search_text="n + 2", replace_text="n * 2")
        passed = run('echo "$VIRTUAL_ENV"; python test_it.py')
        assert passed.startswith("/workdir/api/.venv\n") and "\nOK\n" in passed
        assert "Connection refused" in run(GET)

        name = parent
        assert run(GET).startswith("200\n") and "7 != 10" in run("python test_it.py")
        assert "(stopped)" in call("processes", action="stop", name=server)
        assert "Connection refused" in run(GET)


def test_a_folder_variables_and_a_user_last_for_one_command(call):
    show = 'echo "$PWD $A $B $(id -un) $HOME"'
    call("run_cmd", command="export A=kept; cd src")

    once = call("run_cmd", command=show, cwd="/tmp", env={"A": "a", "B": "b"}, user="nobody")

    assert once.startswith("/tmp a b nobody ")
    assert call("run_cmd", command=show).startswith("/workdir/src kept  root /root\n")
    assert "It runs in /workdir/src" in call("run_cmd", command="sleep 600", background=True)
    assert "current folder" not in call("run_cmd", command="cd ..")
    assert "Did you mean `cwd`?" in call.error("run_cmd", command="pwd", workdir="src")


def test_the_next_result_tells_of_a_process_that_died(call):
    wait = "until test -e /tmp/go; do sleep 0.05; done; exit 4"
    name = re.search(r"as (\S+)\.", call("run_cmd", command=wait, background=True))[1]
    assert "terminal" in call.error("processes", action="input", name=name, text="x")

    said = [call("run_cmd", command="touch /tmp/go")]
    eventually(lambda: said.append(call("run_cmd", command="true")) or name in "".join(said))

    assert re.search(rf"{name}\b.*\b4\b", "".join(said))


def test_a_password_is_typed_and_not_shown_or_recorded(call, project):
    ask = """python3 -c 'import getpass; print("length", len(getpass.getpass()))'; sleep 600"""

    program = Program(call, ask).expect("Password:").type("open-sesame\n").expect("length 11")
    program.type("\x03").expect("exit code 130")

    assert "sesame" not in program.screen + repr(project.get(call.id).log())


def test_an_interactive_rebase_in_a_full_screen_editor(call):
    call("run_cmd", command="for n in one two; do echo $n >$n; git add $n; git commit -qm $n; done")

    rebase = Program(call, "git rebase -i HEAD~2", env={"GIT_EDITOR": "busybox vi"})
    rebase.expect("# Rebase").type("jcwfixup\x1b").expect("\nfixup ").type(":wq\n")
    rebase.expect("Successfully rebased").expect("exit code 0")

    last = call("run_cmd", command="git show --format=%s --name-only")
    assert last.split()[:3] == ["one", "one", "two"]


@pytest.mark.slow
def test_psql_asks_for_a_password_and_takes_queries(call):
    start = (
        "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; echo sesame >/tmp/password;"
        "initdb -D /tmp/db -U me -A scram-sha-256 --pwfile /tmp/password --no-locale --no-sync &&"
        "pg_ctl -D /tmp/db -o '-F -k /tmp' -l /tmp/db/log start"
    )
    assert "server started" in call("run_cmd", command=start, user="nobody", cwd="/tmp")

    psql = Program(call, "psql -h localhost -U me postgres").expect("Password for user me:")
    psql.type("sesame\n").expect("postgres=#").type("select 6 * 7 as answer;\n").expect(" 42\n")
    psql.type("\x04").expect("exit code 0")
