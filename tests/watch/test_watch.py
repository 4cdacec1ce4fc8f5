import asyncio
import json
import subprocess

from textual.widgets import DataTable, Static

from hutch.watch.screen import WatchApp
from tests.support.commands import HUTCH
from tests.support.terminals import Terminal


async def until(check):
    async with asyncio.timeout(60):
        while not check():
            await asyncio.sleep(0.03)


def test_without_a_terminal_each_event_is_a_line(env, repo):
    with subprocess.Popen([HUTCH, "watch"], cwd=repo.path, stdout=subprocess.PIPE) as watch:
        try:
            lines = (line.decode() for line in watch.stdout)
            assert f"{env.id} present (idle) A test" in next(lines)
            env.run("echo '\x1b[2J'; exit 3")
            step = next(line for line in lines if f"{env.id} step" in line)
            assert "exit code 3" in step and "\x1b" not in step
            env.pause()
            assert any(line.endswith("status paused\n") for line in lines)
            env.delete()
            assert any(line.endswith("deleted\n") for line in lines)
        finally:
            watch.terminate()


def test_a_script_gets_each_event_with_its_status_and_step(env, repo):
    command = [HUTCH, "watch", "--json"]
    with subprocess.Popen(command, cwd=repo.path, stdout=subprocess.PIPE) as watch:
        try:
            events = map(json.loads, watch.stdout)
            assert next(events).items() >= {"env": env.id, "status": "idle", "step": 0}.items()
            env.run("true")
            assert next(each for each in events if each["event"] == "step")["step"] == 1
        finally:
            watch.terminate()


def test_the_screen_follows_the_work_and_takes_it(project, repo):
    async def drive(app, pilot):
        def shown(tab):
            return str(app.query_one(f"#{tab} Static", Static).content)

        table = app.query_one(DataTable)
        await until(lambda: "no environment yet" in shown("output"))
        await pilot.press("m", "t")
        env = project.create("[red]Plain[/red]")
        env.run(r"printf '[b]six\033[2J\n' | tee note")
        await until(lambda: "| [b]six" in shown("output"))
        assert "\x1b" not in shown("output")
        assert str(table.get_cell(env.id, "Title")) == "[red]Plain[/red]"
        script = "echo com''piling; sleep 600"
        running = asyncio.create_task(asyncio.to_thread(env.run, script))
        await until(lambda: "compiling" in shown("output"))
        env.stop()
        await running
        await pilot.press("2")
        await until(lambda: r"+[b]six\x1b[2J" in shown("diff"))
        env.start("echo serving; sleep 600", ports=[3000])
        await pilot.press("3")
        await until(lambda: "\nserving" in shown("processes"))
        await until(lambda: "3000 → 127.0.0.1:" in str(table.get_cell(env.id, "Ports")))

        await pilot.press("d", "n", "m", "y")
        await until((repo.path / "note").exists)
        await pilot.press("d", "y")
        await until(lambda: table.row_count == 0)

    async def main():
        app = WatchApp(project)
        async with app.run_test(size=(120, 36)) as pilot:
            await drive(app, pilot)

    asyncio.run(main())
    assert project.list() == []


def test_a_key_opens_a_terminal_and_the_screen_comes_back(env, repo):
    with Terminal([HUTCH, "watch"], repo.path, 36, 120) as terminal:
        terminal.expect(env.id)
        terminal.type("t")
        terminal.expect("/workdir")
        terminal.type("touch visited; exit\r")
        terminal.expect("Recorded as step")
        terminal.expect("Environments")
        terminal.type("q")
        assert terminal.wait() == 0
    assert env.read("visited") == ""
