import json

import pytest

from hutch.shell.completion import complete

TYPED = '''
    from typing import Literal

    @function
    def show(
        name: str,
        count: int,
        ratio: float = 1.0,
        loud: bool = False,
        dry_run: bool = True,
        tags: list[str] | None = None,
        labels: dict[str, int] | None = None,
        mode: Literal["fast", "full"] = "fast",
    ) -> str:
        """Show the arguments.

        All of them."""
        return repr((name, count, ratio, loud, dry_run, tags, labels, mode))

    @function
    def size(file: File) -> int:
        return len(file.read())

    @function
    def same(file: File, other: File) -> bool:
        return file.read() == other.read()
'''


def test_a_pipe_carries_typed_objects(shell):
    out = shell("""
        e=$(create "Try it")
        r=$($e | run "echo out; echo err >&2; exit 3")
        $r | stdout; $r | stderr; $r | exit-code
        $e | inspect | title
        $e | file notes.txt | write hello |
          read
        $e | list-files src | name
        .echo "was $($r | exit_code)"
    """)

    assert out.splitlines() == ["out", "err", "3", "Try it", "hello", "app.py", "was 3"]


def test_flags_after_a_command_go_to_the_command(shell):
    shell("x='a b; c'")
    shell("""write /tmp/apt 'printf "<%s>" "$@"'; run chmod +x /tmp/apt""")

    assert shell("run --env PATH=/tmp:/usr/bin:/bin apt install -y vim") == "<install><-y><vim>"
    assert shell("run /tmp/apt --timeout 5 --help $x '*' *.md") == (
        "<--timeout><5><--help><a b; c><*><README.md>"
    )
    assert shell('run echo $HOME "$HOME"') == "/root /root\n"
    assert shell.attempt('run "sleep 600" --timeout 0.2').status == 124


def test_arguments_are_read_by_their_types(shell, module):
    module(TYPED)

    full = "show a -2 --ratio=.5 --loud --no-dry-run --tags x --tags y --labels k=1 --mode full"
    assert shell(full) == "('a', -2, 0.5, True, False, ['x', 'y'], {'k': 1}, 'full')\n"
    assert shell("show -- --a 1").startswith("('--a', 1, 1.0, False, True, None")
    assert shell('show "--a" $(file README.md | size)').startswith("('--a', 9,")
    assert shell("file README.md | same ./README.md") == "true\n"
    assert shell("file README.md | size | show piped").startswith("('piped', 9,")
    for call, fault in {
        "show a": "needs COUNT",
        "show a b": "takes int for `count`",
        "show a 1 2": "no place for the argument '2'",
        "show a 1 --lod": "did you mean --loud?",
        "show a 1 --ratio": "needs a value after --ratio",
        "show a 1 --ratio nan": "takes float",
        "show a 1 --mode slow": "takes 'fast' | 'full'",
        "show a 1 --name b": "`name` twice",
    }.items():
        said = shell.error(call)
        assert fault in said and "Usage: show NAME COUNT [--ratio RATIO] [--loud]" in said


def test_a_script_stops_at_the_first_failure(shell):
    ran = shell.attempt("run 'echo one; exit 7'\n.echo two")
    assert (ran.status, ran.out) == (7, "one\n") and "exit code 7" in ran.err

    assert shell("run false && .echo a || .echo b; run true || .echo c && .echo d") == "b\nd\n"
    assert shell.error(".echo one\nread missing.txt\n.echo three").startswith("hutch: line 2: ")
    assert "failed" in shell.error("run false | check | stdout")


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("raed x", "Did you mean `read` (object layer)"),
        ("make all", "For a program, write: run make."),
        ("exit", "The shell's own command is .exit."),
        ("stdout", "`stdout` works on Result, not on Environment"),
        ("run ls | run ls", "`run` works on Environment, not on Result"),
        ("run ls | wc -l", "For a pipe inside the container"),
        ("env=1; $emv | run ls", "Did you mean $env?"),
        (".exprot", "Did you mean .export?"),
        ("inspect | titel", "The fields are: id, title"),
        ("x=1; $x run", "a value stands where"),
        ("> hello", "no model is chosen"),
    ],
)
def test_a_mistake_is_explained(shell, script, said):
    assert said in shell.error(script)


def test_the_current_environment(open_shell, project):
    shell = open_shell()
    shell(".help; .vars")
    assert project.list() == []

    assert "Working in a new environment" in shell.attempt("run true").err
    assert shell("a=$(create --name a); f=$($a | fork); inspect | id") == "a\n"
    assert shell("$f | .use; b=$(create --name b); inspect | parent") == "a@0\n"
    assert shell(".use b; inspect | id") == "b\n"


def test_a_service_is_an_object(shell):
    shell("s=$(start --name ticker 'echo ready; sleep 600')")

    assert shell("$s | inspect | status") == "running\n"
    assert shell("service ticker | stop | inspect | status") == "stopped\n"
    assert json.loads(shell("processes | .json"))[0]["name"] == "ticker"


def test_help(shell, module):
    module(TYPED)

    assert "Show the arguments." in shell(".help") and ".export" in shell(".help")
    assert shell("show --help") == shell(".help show")
    assert "All of them." in shell(".help show") and "--dry-run" in shell(".help show")
    assert "exit-code" in shell("run true | .help") and "fork" not in shell("run true | .help")


def test_completion_follows_the_types(shell, module):
    module(TYPED)
    shell("e=$(create --name mine); r=$(run true); write 'src/a;b' x")
    steps = shell.session.state.env.inspect().step

    for text, words in {
        "sho": ["show"],
        "$": ["$e", "$r"],
        "$r | std": ["stderr", "stdout"],
        "x=$($e | run 'rm -r src' | ex": ["exit-code"],
        "$e | changes | di": ["diff"],
        "$e | .stdlib | li": ["lint", "list"],
        "python | ": ["install", "lint", "test"],
        "node.t": ["node.test"],
        "show a 1 --d": ["--dry-run"],
        "show a 1 --mode f": ["fast", "full"],
        "read src/": ["src/app.py"],
        "run cat RE": ["README.md"],
        ".use m": ["mine"],
        ".ex": [".exit", ".export"],
        "> rea": [],
        "run 'rea": [],
    }.items():
        assert [word for word, _ in complete(shell.session, text)[1]] == words, text
    assert shell.session.state.env.inspect().step == steps


def test_scripts_come_from_an_option_a_file_or_a_pipe(cli, repo, env):
    script = repo.write("task.hutch", "#!/usr/bin/env -S hutch shell\n.echo hi $who\n.exit 3\n")

    by_file = cli("shell", script, "--input", "who=you", check=False)
    assert (by_file.returncode, by_file.stdout) == (3, "hi you\n")
    piped = cli("shell", "--env", env.id, input=r"""run 'printf "\377\033"'""", text=False)
    assert piped.stdout == b"\xff\x1b"
    broken = cli("shell", "--env", env.id, "-c", "write made x\nrun 'open", check=False)
    assert broken.returncode == 2 and "line 2" in broken.stderr
    assert "made" not in [entry.name for entry in env.list_files()]
