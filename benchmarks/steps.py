"""A step and a new environment, compared with crun, Docker and srt. Docker needs root."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import hutch
from benchmarks import _peers as peers
from benchmarks._mcp_client import connect
from benchmarks.harness import (
    figure,
    measure,
    measure_with_pauses,
    ratio,
    repository,
    run_program,
    scratch,
    size,
    worker_pid,
)
from hutch.sdk.daemons import stop_daemons
from tests.support.processes import resident_bytes

SCRIPT = "echo $$ >> one-file"
WRITE_IGNORED_FILES = """python3 -c "
import os
for n in range({files}):
    os.makedirs(f'deps/{{n // 100}}', exist_ok=True)
    with open(f'deps/{{n // 100}}/{{n}}', 'wb') as file: file.write(os.urandom({each}))
open('.gitignore', 'w').write('deps')" """
_numbers = itertools.count()


def step_through_mcp(agent, env):
    return lambda: agent.call("run_cmd", env, command=SCRIPT)


def main():
    with scratch() as folder, ExitStack() as stack:
        repo = repository(folder / "small", size(1000, 20))
        project = stack.enter_context(hutch.open(repo.path))
        agent = stack.enter_context(connect(repo.path))
        crun = stack.enter_context(peers.bare_crun(folder / "crun", SCRIPT))
        docker = stack.enter_context(peers.docker(SCRIPT))
        one_step(agent, crun, docker)
        from_a_shell(project, docker, peers.srt(folder / "srt", SCRIPT))
        new_environments(project, docker)
        many_agents(project)
        many_environments(project, repository(folder / "other", 1))


def one_step(agent, crun, docker):
    env, files = agent.create(), agent.create()
    agent.call("file_write", files, target_file="f", contents="x")
    cases = {"command through MCP": step_through_mcp(agent, env), "crun run": crun}
    on_files = {
        "file write through MCP": lambda: agent.call(
            "file_write", files, target_file="f", contents=f"x{next(_numbers)}"
        ),
        "file edit through MCP": lambda: agent.call(
            "file_edit", files, target_file="f", search_text="x", replace_text="x-"
        ),
        "file read through MCP": lambda: agent.call("file_read", files, target_file="f"),
    }
    everything = cases | {"docker exec": docker.exec} | on_files
    for title, timer, target in (
        ("After a pause", measure_with_pauses, 0.5),
        ("In turn, with no pause", measure, 1.5),
    ):
        print(f"{title}:")
        step, bare, docker_exec, *file_steps = timer(everything, rounds=60, warmup=3)
        ratio(step, bare, at_most=target)
        ratio(step, docker_exec, at_most=0.4)
        for timing in file_steps:
            ratio(timing, bare, at_most=0.5)
    bursts = {f"{name}, 10 in a row": repeated(10, case) for name, case in cases.items()}
    ratio(*measure_with_pauses(bursts, rounds=60), at_most=0.7)


def repeated(count, case):
    return lambda: [case() for _ in range(count)]


def from_a_shell(project, docker, srt):
    env, root = project.create().id, project.root
    ours, sandbox, both = measure_with_pauses(
        {
            "hutch exec": lambda: run_program("exec", env, "-c", SCRIPT, cwd=root),
            "srt": srt,
            "docker exec + docker commit": docker.exec_and_commit,
        },
        rounds=10,
    )
    ratio(ours, sandbox, at_most=0.5)
    ratio(ours, both, under=1)


def new_environments(project, docker):
    parent = project.create()
    created, forked, docker_run = measure_with_pauses(
        {
            "create + first command": lambda: project.create().run(SCRIPT),
            "fork + first command": lambda: parent.fork().run(SCRIPT),
            "docker run --rm": docker.run,
        },
        rounds=10,
    )
    for timing in (created, forked):
        ratio(timing, docker_run, at_most=0.2)


def many_agents(project):
    envs, total = [project.create() for _ in range(20)], size(200, 20)

    def run_steps(agents):
        with ThreadPoolExecutor(len(agents)) as pool:
            steps = total // len(agents)
            list(pool.map(lambda env: [env.run(SCRIPT) for _ in range(steps)], agents))

    cases = {f"{total} steps by 20 agents": lambda: run_steps(envs)}
    cases[f"{total} steps by one"] = lambda: run_steps(envs[:1])
    ratio(*measure_with_pauses(cases, rounds=2, warmup=1), at_most=1)

    (alone,) = measure({"a step, alone": lambda: envs[0].run(SCRIPT)})
    with ThreadPoolExecutor(1) as pool:
        huge = pool.submit(
            envs[1].run, WRITE_IGNORED_FILES.format(files=size(50_000, 500), each=10)
        )
        seconds = [time.perf_counter()]
        while not huge.done():
            envs[0].run(SCRIPT)
            seconds.append(time.perf_counter())
    longest = max(later - earlier for earlier, later in itertools.pairwise(seconds))
    figure("longest step beside one of 50,000 files / a step alone", longest / alone.median, "x")


def many_environments(project, other):
    for env in project.environments():
        env.delete(force=True)
    stop_daemons()
    for _ in range(size(200, 5)):
        project.create().run("true")
    figure(
        "worker with 200 idle environments",
        resident_bytes(worker_pid()) / 1e6,
        "MB",
        under=200,
    )
    run_program("create", cwd=other.path)
    cases = {"hutch list of 200": project.root, "hutch list of one": other.path}
    listings = {name: lambda cwd=cwd: run_program("list", cwd=cwd) for name, cwd in cases.items()}
    ratio(*measure(listings, rounds=10), at_most=2)
