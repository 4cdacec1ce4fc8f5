"""Memory and disk for each environment, and what 10,000 would need at that rate."""

import os
from contextlib import suppress
from pathlib import Path

import hutch
from benchmarks.harness import figure, repository, scratch, size, worker_pid
from tests.support import images
from tests.support.cache import run

MANY = 10_000
KB, GB = 1 << 10, 1 << 30


def process_memory(pid):
    """The proportional set size of a process and all below it, so shared pages count once."""
    with suppress(FileNotFoundError, ProcessLookupError):
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        own = int(rollup.partition("Pss:")[2].split()[0]) * KB
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(
            process_memory(each) for task in tasks for each in task.read_text().split()
        )
    return 0


def kernel_memory():
    """What namespaces, mounts and threads pin. It covers the whole machine, which must be idle."""
    lines = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    kinds = ("SUnreclaim:", "KernelStack:", "PageTables:", "Percpu:")
    return sum(int(lines[kind]) for kind in kinds) * KB


def disk():
    return int(run("du", "--summarize", "--block-size=1", os.environ["HUTCH_HOME"]).split()[0])


def growth(work, count, **gauges):
    before = {name: gauge() for name, gauge in gauges.items()}
    for number in range(count):
        work(number)
    return {name: max(0, gauge() - before[name]) / count for name, gauge in gauges.items()}


def report(state, costs):
    for name, each in costs.items():
        figure(f"{name}, each {state}", each / KB, "KB")
        figure(f"{name}, {MANY:,} of them", each * MANY / GB, "GB")


def main():
    count, files = size(50, 3), size(1000, 10)
    with scratch() as folder, hutch.open(repository(folder / "repo", files).path) as project:
        image = f"rootfs:{images.busybox_tar()}"
        first = project.create(image=image)
        first.start("sleep 600")
        pid = worker_pid()
        figure("the worker with one environment, memory", process_memory(pid) / KB**2, "MB")
        figure("the worker with one environment, disk", disk() / KB**2, "MB")

        def memory():
            return process_memory(pid) + kernel_memory()

        envs = []

        def use(number):
            envs.append(project.create(image=image))
            for step in range(5):
                envs[-1].run(f"echo {number} >file-{step}")

        warm = growth(use, count, memory=memory, disk=disk)
        report("after five one-file steps", warm)
        more = growth(lambda number: envs[number].start("sleep 600"), count, memory=memory)
        report("with a process running", {"memory": warm["memory"] + more["memory"]})
