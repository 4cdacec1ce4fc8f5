"""Harbor, from its released package, with Hutch from its wheel."""

import json
import shlex

import pytest

from tests.docs.pages import code_blocks
from tests.support import frameworks
from tests.support.cache import CHECKOUT

pytestmark = pytest.mark.slow

TASK = {
    "instruction.md": "Serve the greeting on port 8000.\n",
    "task.toml": """
[environment]
cpus = 0.5
memory_mb = 256
network_mode = "no-network"
""",
    "environment/Dockerfile": """
FROM harbor-base
WORKDIR /app
COPY greeting .
ENTRYPOINT ["sh", "-c", "echo ready >/tmp/entered; exec \\"$@\\"", "-"]
""",
    "environment/greeting": "hello\n",
    "solution/solve.sh": "#!/bin/sh\nhttpd -p 8000 && echo serving $PWD\n",
    "tests/test.sh": """#!/bin/sh
cat /tmp/entered
head -c 400000000 /dev/zero | tail >/dev/null; echo out of memory: $?
[ "$(wget -qO- 127.0.0.1:8000/greeting)" = hello ] && echo 1 >/logs/verifier/reward.txt
""",
}


def test_what_harbor_expects(own_home, tmp_path):
    assert frameworks.run_suite("harbor_suite.py", "-p", "anyio", cwd=tmp_path) == {"passed": 2}


def test_the_manuals_command_runs_a_task_with_a_dockerfile(own_home, tmp_path, docker, busybox_tar):
    docker.run("import", busybox_tar, "harbor-base")
    for name, text in TASK.items():
        (tmp_path / "my-task" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "my-task" / name).write_text(text)
    page = (CHECKOUT / "docs/evaluations.md").read_text()
    [command] = [text for _, text in code_blocks(page) if text.startswith("harbor run")]

    program = frameworks.packages() / "bin/harbor"
    said = frameworks.run(program, *shlex.split(command)[1:], cwd=tmp_path, env=docker.variables)

    [trial] = [each.parent for each in tmp_path.glob("jobs/*/*/result.json")]
    result = json.loads((trial / "result.json").read_text())
    assert result["exception_info"] is None, said
    assert result["verifier_result"]["rewards"] == {"reward": 1}
    assert (trial / "agent/oracle.txt").read_text() == "serving /app\n"
    verified = (trial / "verifier/test-stdout.txt").read_text()
    assert verified.startswith("ready\n") and "out of memory: 137" in verified
