"""What `docker = true` costs before the engine is used, and in each step while it runs."""

import hutch
from benchmarks.harness import measure_with_pauses, ratio, repository, scratch, size
from benchmarks.steps import SCRIPT
from tests.support.images import busybox_tar


def main():
    with scratch() as folder:
        plain, keyed = (repository(folder / name, size(250, 20)) for name in ("plain", "keyed"))
        plain.configure("docker = false")
        keyed.configure("docker = true")
        with hutch.open(plain.path) as without, hutch.open(keyed.path) as project:
            cases = {
                "create with docker = true + first command": lambda: project.create().run(SCRIPT),
                "create without + first command": lambda: without.create().run(SCRIPT),
            }
            ratio(*measure_with_pauses(cases, rounds=20), at_most=1.2)

            unused, used = project.create(), project.create()
            other, busy = without.create(), without.create()
            used.copy_in(busybox_tar(), "/tmp/box.tar")
            started = used.run("docker import /tmp/box.tar box && docker run -d box sleep 600")
            assert started.exit_code == 0, started.stderr
            busy.start("sleep 600")
            cases = {
                "command, engine unused": lambda: unused.run(SCRIPT),
                "command without the key": lambda: other.run(SCRIPT),
                "command beside a container": lambda: used.run(SCRIPT),
                "command beside a background command": lambda: busy.run(SCRIPT),
            }
            timings = measure_with_pauses(cases, rounds=60)
            ratio(*timings[:2], at_most=1.1)
            ratio(*timings[2:])
