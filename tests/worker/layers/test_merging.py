import os
import stat

import msgspec

from tests.support.commands import run_hutch


def stack_of(home, env):
    journal = home / "worker/environments" / env.project.id / env.id / "steps.jsonl"
    names = msgspec.json.decode(journal.read_bytes().splitlines()[-1])["layers"]
    return [home / "worker/layers" / name for name in names]


def test_a_deleted_file_stays_deleted_in_a_chain_of_forks(home, env):
    first = len(stack_of(home, env))
    env.run("mkdir d; echo 1 > d/x; echo 2 > d/y")
    env.run("rm d/x README.md")
    for number in range(60):
        parent, env = env, env.fork()
        parent.delete(force=True)
        env.write("count", str(number))
        assert len(stack_of(home, env)) <= first + 25

    result = env.run("ls d; cp -r d /tmp/copy && cat count && test ! -e README.md")

    assert (result.stdout, result.exit_code) == ("y\n59", 0)


def test_a_stored_layer_with_a_bare_whiteout_is_healed(own_home, repo, env):
    env.run("mkdir d; echo 2 > d/y")
    run_hutch("worker", "stop", cwd=repo.path)
    os.mknod(stack_of(own_home, env)[-1] / "workdir/d/x", stat.S_IFCHR, 0)
    stamp = own_home / "worker/store.json"
    stamp.write_bytes(msgspec.json.encode(msgspec.json.decode(stamp.read_bytes()) | {"format": 1}))

    result = env.run("ls d; cp -r d /tmp/copy && rm -r d")

    assert (result.stdout, result.exit_code) == ("y\n", 0)
