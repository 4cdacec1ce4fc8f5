import termios

from hutch.sdk.activity import take_notices
from tests.support.commands import HUTCH
from tests.support.terminals import Terminal

# The quotes keep an echo of the keys from looking like their result.
AWAIT_SIZE = "until [ \"$(stty size)\" = '40 120' ]; do sleep .05; done; echo re''sized\r"


def test_a_visit_has_a_real_terminal_and_becomes_a_step(env, repo):
    env.write("/root/agents-note", "from the agent\n")

    with Terminal([HUTCH, "terminal", env.id], repo.path, 30, 100) as terminal:
        modes = termios.tcgetattr(terminal.device)
        terminal.type("stty size; cat /root/agents-note\r")
        terminal.expect("30 100")
        terminal.expect("from the agent")
        terminal.resize(40, 120)
        terminal.type(AWAIT_SIZE)
        terminal.expect("resized")

        terminal.type("sh -c \"echo a''sleep; exec sleep 600\"\r")
        terminal.expect("asleep")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("kill -9 %1; sh -c \"echo a''sleep; exec sleep 600\"\r")
        terminal.expect("asleep")
        terminal.type("\x03")
        terminal.expect("^C")
        terminal.type("echo status $?\r")
        terminal.expect("status 130")

        env.write("meanwhile", "the agent goes on\n")
        terminal.type("cat meanwhile; echo mine >>README.md; exit 7\r")
        terminal.expect("the agent goes on")
        assert terminal.wait() == 7
        assert termios.tcgetattr(terminal.device) == modes

    visit = env.log()[-1]
    assert (visit.kind, visit.actor, visit.actor_name) == ("terminal", "user", "Test")
    assert [change.path for change in visit.files] == ["README.md"]
    assert "README.md" in " ".join(take_notices(env))


def test_a_closed_window_loses_nothing(env, repo):
    with Terminal([HUTCH, "terminal", env.id], repo.path) as terminal:
        terminal.type("echo kept >note; echo wri''tten\r")
        terminal.expect("written")

    assert env.read("note") == "kept\n"


def test_piped_input_runs_and_ends(env, cli):
    assert "42" in cli("terminal", env.id, input="echo $((6 * 7))\n").stdout
