"""The programs in examples/ run as they are."""

import sys

from tests.support.cache import CHECKOUT
from tests.support.commands import run_command
from tests.support.scripted_model import Call


def test_best_of_n_prints_the_smallest_diff_that_passes(home, tmp_path):
    said = run_command([sys.executable, CHECKOUT / "examples/best_of_n.py"], cwd=tmp_path).stdout

    assert said.startswith("2 of 3 attempts pass")
    assert "-echo $(($1 - $2))\n+echo $(($1 + $2))\n" in said and "test.sh" not in said


def test_the_tool_loop_lets_a_model_work(home, model, tmp_path):
    model.play(
        Call("run_cmd", command="echo hello >greeting; ls"),
        Call("diff"),
        Call("functions"),
        Call("run_cmd", comand="ls"),
        "Done.",
    )
    argv = [sys.executable, CHECKOUT / "examples/tool_loop.py", "scripted", "Greet"]
    variables = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "dummy"}

    said = run_command(argv, cwd=tmp_path, env=variables).stdout

    assert said.startswith("Done.") and "+hello" in said
    ran, diff, functions, mistaken = model.requests[-1].results
    assert "greeting" in ran and "+hello" in diff and "Did you mean `command`?" in mistaken
    assert functions.startswith("Call a func")
