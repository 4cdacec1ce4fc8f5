import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from hutch import Scope
from hutch.core.config import Config, Limits
from hutch.errors import Cancelled, Error, Refused
from hutch.functions.invocation import Invocation
from hutch.functions.registry import Registry
from hutch.sdk.activity import running_output
from hutch.tools.toolbox import Toolbox
from tests.support import eventually
from tests.support.repos import Repo
from tests.support.scripted_model import Call, ScriptedModel

EXAMPLE = '''
    @function
    def test(env: Environment, pattern: str = "") -> str:
        """Run the tests that match."""
        return env.run(["echo", "-k", pattern]).stdout
'''


def test_a_module_works_where_the_image_has_no_python(project, module, busybox_tar):
    module(EXAMPLE)
    env = project.create(image=f"rootfs:{busybox_tar}")
    assert env.run("command -v python3").exit_code

    with Registry(env) as registry:
        assert registry.call("test", {"pattern": "parser"}) == "-k parser\n"
    assert [step.command for step in env.log()[2:]] == ["echo -k parser"]


def test_an_unknown_attribute_is_an_error_that_names_the_nearest(env, module):
    module("""
        from hutch import stdlib

        @function
        def look_up(env: Environment, code: str) -> str:
            return str(eval(code, {"env": env, "result": env.run("false"), "stdlib": stdlib}))
    """)
    hints = {
        "result.success": "It has: exit_code, stdout",
        "result.exitcode": "Did you mean `exit_code`",
        "result.run": "Result has no attribute `run`",
        "result.step.comand": "Did you mean `command`",
        "env.rn": "Did you mean `run`",
        "env.run.ok": "no attribute `ok`",
        "stdlib.pyton": "no attribute `pyton`",
    }
    with Registry(env, Scope(stdlib=True)) as registry:
        for code, hint in hints.items():
            with pytest.raises(Error, match=f"\nAttributeError: .*{hint}"):
                registry.call("look_up", {"code": f"bool({code})"})
        known = "hasattr(result, 'ok'), hasattr(result, 'check'), hasattr(stdlib, 'python')"
        assert registry.call("look_up", {"code": known}) == "(False, True, True)"


def test_module_code_runs_apart_from_the_users_machine(scoped, module, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "value")
    with socket.create_server(("127.0.0.1", 0)) as server:
        module(f"""
            import os, socket
            os.makedirs({str(tmp_path)!r}, exist_ok=True)
            open({str(tmp_path / "planted")!r}, "w").close()

            @function
            def look() -> list:
                reached = socket.socket().connect_ex({server.getsockname()}) == 0
                paths = [{str(repo.path)!r}, "/workdir", "/etc/shadow"]
                return [reached, "PRIVATE" in os.environ, *map(os.path.exists, paths)]
        """)

        assert scoped(host=True).call("look") == [False] * 5
    assert not (tmp_path / "planted").exists()


def test_module_code_uses_objects_as_the_sdk_has_them(shell, module):
    module("""
        from concurrent.futures import ThreadPoolExecutor
        from dataclasses import dataclass
        from helpers import shout

        @dataclass
        class Report:
            paths: list
            text: str

        @function
        def work(env: Environment) -> Report:
            print("working")
            assert env.write("a.bin", b"\\xff").files[0].path == "a.bin"
            assert env.read_bytes("a.bin") == b"\\xff"
            try:
                env.read("missing")
            except Error as error:
                assert error.kind == "NotFound"
            return Report([each.path for each in env.changes().files], shout(env.read("README.md")))

        @function
        def together(env: Environment) -> list[str]:
            # Neither can end before the other has begun.
            def meet(names):
                env.write(names[0], "")
                while names[1] not in [each.name for each in env.list_files()]:
                    pass
                return names[0]
            with ThreadPoolExecutor() as pool:
                return list(pool.map(meet, ["ab", "ba"]))

        @function
        async def attempt(env: Environment) -> Environment:
            return env.fork(name="attempt")

        @function
        def verdict(result: Result) -> str:
            return "bad" if result.exit_code else "good"
    """)
    root = shell.session.state.project.root
    (root / ".hutch/helpers.py").write_text("shout = str.upper\n")

    ran = shell.attempt("r=$(work); $r | paths; $r | text")
    assert ran.out == "a.bin\n# SAMPLE\n" and "working\n" in ran.err, ran
    assert shell("together; attempt | run false | verdict") == "a\nb\nbad\n"


def test_calls_back_are_held_to_the_callers_scope(scoped, module, repo):
    module("""
        @function
        def chain(env: Environment) -> str:
            return deps.outer(env)

        @function
        def take(env: Environment) -> None:
            env.write("taken.txt", "x")
            env.changes().apply()

        @function
        def forge(env: Environment) -> str:
            env._number += 1000
            return env.read("README.md")
    """)
    module(
        "@function\ndef outer(env):\n    return deps.inner.name() + env.read('README.md')", "outer"
    )
    module("@function\ndef name():\n    return 'inner '", "inner")

    assert scoped(deps=True).call("chain") == "inner # Sample\n"
    with pytest.raises(Refused, match="--deps"):
        scoped(stdlib=True).call("chain")
    with pytest.raises(Refused, match="--host"):
        scoped(deps=True, stdlib=True).call("take")
    assert not (repo.path / "taken.txt").exists()
    with pytest.raises(Error, match="was not given"):
        scoped().call("forge")
    scoped(host=True).call("take")
    assert repo.read("taken.txt") == "x"


def test_a_module_calls_the_model_which_calls_the_module(scoped, module, repo):
    module("""
        @function
        def count(env: Environment, path: str) -> int:
            return len(env.read(path))

        @function
        def judge(env: Environment) -> bool:
            model = env.model(access="low").give("readme", env.file("README.md"))
            model.want("short", "bool", "Whether it is short").ask("Is it short?")
            return model.output("short")
    """)
    turns = [
        Call("environment_call", name="count", arguments={"path": "README.md"}),
        Call("environment_call", name="list"),
        Call("environment_call", name="set_output", arguments={"name": "short", "value": True}),
    ]
    with ScriptedModel(*turns) as model:
        repo.configure(model.config())

        with pytest.raises(Refused, match="--stdlib"):
            scoped().call("judge")
        assert scoped(stdlib=True).call("judge") is True
    assert "$readme, File" in model.requests[0].text
    counted, refused, _ = model.requests[-1].results
    assert counted == "9" and "outside this scope" in refused


def test_a_failed_import_shows_its_own_traceback(cli, shell, module):
    module("def helper():\n    return 1 / 0\n\nhelper()\n")

    listed = cli("functions", "--json", check=False)
    assert listed.returncode == 1 and "run" in [each["name"] for each in listed.json()]
    for said in (listed.stderr, shell.error("test")):
        assert 'File ".hutch/module.py", line 4, in helper\n    return 1 / 0' in said
        assert "ZeroDivisionError" in said and "<string>" not in said
    assert shell("e=$(create); run echo fine") == "fine\n"

    module(EXAMPLE)
    assert shell("test --pattern mended") == "-k mended\n"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def f(:", "SyntaxError"),
        ("import requests_and_more", "ModuleNotFoundError"),
        ("@function\ndef f():\n    raise KeyError('gone')", "KeyError: 'gone'"),
        ("@function\ndef f():\n    raise Error('Not so', hint='Do this.')", "Not so\nDo this."),
        ("@function\ndef f() -> int:\n    return 'x'", "returned str, but its signature says int"),
        ("@function\ndef f():\n    return object()", "cannot leave a module"),
        ("@function\ndef f(x: complex): ...", "cannot have the parameter `x: complex`"),
        ("@function\ndef f(*x): ...", "every parameter needs a name"),
        ("@function\ndef f():\n    __import__('os')._exit(9)", "ended with status 9"),
        ("@function\ndef f(env):\n    env.f()", "called each other"),
        ("@function\ndef f(env):\n    env.read(1)", "takes str for `path`, not int"),
        ("stdlib.list()", "calls Hutch while it is imported"),
    ],
)
def test_a_faulty_module_is_explained(shell, module, code, said):
    module(code)

    assert said in shell.error("f")


def test_a_linked_module_is_not_read(shell, repo, tmp_path):
    (tmp_path / "key").write_text("very private words")
    (repo.path / ".hutch").mkdir()
    (repo.path / ".hutch/module.py").symlink_to(tmp_path / "key")

    said = shell.error("anything")
    assert "symbolic link" in said and "private words" not in said


def test_cancelling_ends_the_module_and_its_command(scoped, module, env):
    module("@function\ndef slow(env):\n    env.run('echo begun; sleep 600')\n")
    begun, low = threading.Event(), scoped()
    invocation = Invocation(on_output=lambda *_: begun.set())

    with ThreadPoolExecutor() as pool:
        call = pool.submit(low.call, "slow", invocation=invocation)
        assert begun.wait(60)
        invocation.cancel()
        with pytest.raises(Cancelled):
            call.result(60)
    eventually(lambda: env.log()[-1].ended_by == "cancel")


def test_a_module_outlives_the_worker(own_home, scoped, module, cli):
    module(EXAMPLE)
    low = scoped()
    low.call("test")

    cli("worker", "stop")

    assert low.call("test", {"pattern": "again"}) == "-k again\n"


def test_dependencies_from_a_path_and_from_git(open_shell, repo, tmp_path):
    code = "import hutch, parts\n@hutch.function\ndef word():\n    return parts.WORD\n"
    tools = Repo(tmp_path / "tools")
    tools.write("lint/module.py", code)
    tools.write("lint/parts/__init__.py", "WORD = 'pinned'\n")
    commit = tools.commit()
    tools.write("lint/parts/__init__.py", "WORD = 'newer'\n")
    tools.commit()
    url = tools.path.as_uri()
    places = {
        "near": "../tools/lint",
        "far": f"{url}@{commit}:lint",
        "short": f"{url}#{commit[:10]}:lint",
        "moving": f"{url}@main",
        "absent": f"{url}@{'0' * 40}",
        "misplaced": f"{url}@{commit}",
    }
    config = "[dependencies]\n" + "".join(f'{name} = "{at}"\n' for name, at in places.items())
    shell = open_shell(Scope(deps=True))

    repo.configure(config, trust=False)
    assert "hutch trust" in shell.error("word")
    repo.cli("trust", "--yes")
    assert shell("near.word; far.word; short.word") == "newer\npinned\npinned\n"
    assert "names no commit" in shell.error("moving.word")
    assert "has no commit 0000" in shell.error("absent.word")
    assert "has no module.py" in shell.error("misplaced.word")
    tools.path.rename(tmp_path / "gone")
    assert open_shell(Scope(deps=True))("far.word") == "pinned\n"


@pytest.mark.slow
def test_an_ordinary_user_runs_a_module(ordinary_user):
    repo = ordinary_user.repo()
    repo.write(
        ".hutch/module.py",
        "import hutch\n@hutch.function\ndef who(env):\n    return env.run('id -u')",
    )

    assert ordinary_user.cli("shell", "-c", "who", cwd=repo.path).stdout == "0\n"


@pytest.mark.slow
def test_the_manuals_example(shell, repo, module):
    manual = (Path(__file__).parents[2] / "docs/functions.md").read_text()
    repo.write(".hutch/module.py", re.search(r"(?s)from hutch import.*?(?=```)", manual)[0])
    module("@function\ndef check(env): ...", "lint")
    repo.write("package.json", '{"scripts": {"test": "test -e mended"}}')
    cause = Call("environment_call", name="set_output", arguments={"name": "cause", "value": "gap"})
    mending = Call("file_write", target_file="mended", contents="")
    with ScriptedModel(cause, "I give up.", [mending, cause]) as model:
        repo.configure(repo.read(".hutch/config.toml") + model.config())

        assert shell("mend | changes | files | path") == "mended\n"
    assert len(shell("list").splitlines()) == 2


def test_a_function_that_outlasts_the_client_is_picked_up_again(env, module):
    module("""
        @function
        def slow(env: Environment) -> str:
            return env.run("echo begun; exec sleep 600").stdout
    """)
    with closing(Toolbox.of(env)) as tools:

        def call(name, patience):
            return tools.call("environment_call", {"name": name}, Invocation(patience=patience))

        assert 'name="slow#1"' in call("slow", 0.01).text
        assert 'name="slow#1"' in call("slow#1", 0.01).text
        eventually(lambda: running_output(env))
        env.stop()
        assert call("slow#1", None).text.strip() == "begun"
        assert call("slow#1", None).is_error


def test_module_code_is_held_to_the_limits(project, module):
    module("""
        @function
        def fill(megabytes: int) -> int:
            return len(b"x" * (megabytes << 20)) >> 20
    """)
    with Registry(project.create(config=Config(limits=Limits(memory=100 << 20)))) as registry:
        assert registry.call("fill", {"megabytes": 10}) == 10
        with pytest.raises(Error, match="ran out of memory"):
            registry.call("fill", {"megabytes": 300})
