"""A dev server, a database, forks and a person at the keyboard, all in one project."""

import json
import re
import shutil
from urllib.parse import urlsplit

import pytest

from tests.support import eventually
from tests.support.commands import HUTCH
from tests.support.images import postgres_programs
from tests.support.mcp_client import connect
from tests.support.terminals import Terminal
from tests.support.tools import tool_folder
from tests.support.web import fetch

CONFIG = """
[services.db]
image = "rootfs:{postgres}"
command = "start-postgres"
ports = [5432]
"""


@pytest.mark.slow
def test_vite_postgres_forks_and_a_terminal(repo, project, postgres_tar):
    assert shutil.which("node"), "Vite needs Node"
    repo.write("index.html", '<script type="module" src="/main.ts"></script>\n')
    repo.write("main.ts", 'export const word: string = "before";\n')
    repo.configure(CONFIG.format(postgres=postgres_tar))

    with connect(repo.path) as agent:

        def sql(name, statement):
            psql = f"{postgres_programs()}/psql -h db -U postgres -Atc '{statement}'"
            return agent.call("run_cmd", name, command=psql)

        made = agent.json("create", title="A shop")
        name = made["id"]
        assert made["services"][0]["endpoints"]["5432"]["environment_internal"] == "tcp://db:5432"
        project.get(name).copy_in(tool_folder("vite") / "node_modules", ".")
        started = agent.call(
            "run_cmd", name, command="node_modules/.bin/vite", background=True, ports=[5173]
        )
        endpoint = json.loads(re.search(r"\{.*\}", started)[0])["5173"]["host_external"]

        def module():
            return fetch(urlsplit(endpoint).port, "/main.ts") or ""

        eventually(lambda: 'word = "before"' in module())
        agent.call(
            "file_edit", name, target_file="main.ts", search_text="before", replace_text="after"
        )
        eventually(lambda: 'word = "after"' in module())

        sql(name, "create table orders as select 42 as total")
        careless, *others = (agent.json("fork", name)["id"] for _ in range(3))
        forked_at = project.get(careless).inspect().step
        sql(careless, "drop table orders")
        assert "does not exist" in sql(careless, "table orders")
        assert all(sql(each, "table orders").startswith("42\n") for each in (name, *others))
        agent.call("rewind", careless, step=forked_at)
        assert sql(careless, "table orders").startswith("42\n")

        with Terminal([HUTCH, "terminal", name], repo.path) as terminal:
            terminal.type("sed -i s/after/typed/ main.ts\r")
            eventually(lambda: 'word = "typed"' in module())
            terminal.type("exit\r")
            assert terminal.wait() == 0
        assert "main.ts" in agent.call("run_cmd", name, command="true")

    for env in project.environments():
        env.delete(force=True)
