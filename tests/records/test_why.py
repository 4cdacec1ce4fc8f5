import pytest

from hutch.core.config import Config
from hutch.errors import NotFound


def roles(origin):
    return {each.step: each.role for each in origin.steps}


def test_a_binary_is_traced_to_its_sources_and_their_author(env, agent, cli):
    agent.write("main.c", '#include "n.h"\nint main(void) { return N; }\n')
    env.write("n.h", "#define N 0\n")
    env.run("echo nothing")
    env.run("cc -o /opt2 main.c")
    env.write("later.txt", "")

    origin = env.why("/opt2")

    assert roles(origin) == {1: "input", 2: "possible input", 4: "changed"}
    assert (origin.source, origin.model) == ("steps", "yes")
    assert origin.base_commit == env.inspect().base_commit
    text = cli("why", env.id, "/opt2").stdout
    assert "took part" in text and "cc -o /opt2 main.c" in text and "write main.c" in text


def test_what_no_step_made(project, cli):
    env = project.create(config=Config(setup=("echo 1 > /etc/made",)))
    env.run("echo more >> README.md; echo 2 >> /etc/made")

    sources = [env.why(path).source for path in ("src/app.py", "README.md", "/etc/made", "/bin/sh")]

    assert sources == ["commit", "commit", "set-up", "image"]
    assert env.why("README.md").model == "no"
    assert "came with the commit, and was changed." in cli("why", env.id, "README.md").stdout
    assert roles(env.why("README.md", step=0)) == {}


def test_hosts_are_named(online, site):
    online.run(f"curl -so page {site.url('api.test')}")

    assert online.why("page").hosts == [f"api.test:{site.port}"]


def test_undone_steps_deletions_and_links(env, agent):
    agent.write("a/f", "1")
    env.rewind(0)
    env.run("mkdir a; echo 2 > a/f; ln -s a/f link")
    assert (roles(env.why("a/f")), env.why("a/f").model) == ({3: "changed"}, "no")
    assert env.why("link").path == "/workdir/a/f"

    env.run("rm -r a")
    origin = env.why("a/f")
    assert not origin.exists and [each.what for each in origin.steps] == ["added", "deleted"]
    with pytest.raises(NotFound):
        env.why("never")


def test_a_pinned_image_is_named_once(project, cli, registry, busybox_tar):
    pinned = project.create(image=f"rootfs:{busybox_tar}").checkpoint(f"{registry}/why:1")

    assert f"image   {pinned}\n" in cli("why", project.create(image=pinned).id, "/bin/sh").stdout
