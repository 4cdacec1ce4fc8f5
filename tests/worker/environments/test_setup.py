import uuid

import pytest

from hutch.errors import AlreadyExists, NotFound, SetupFailed

STAMP = "cat /proc/sys/kernel/random/uuid"


def test_setup_is_cached_by_its_inputs_and_install_sees_the_source(repo, project):
    config = f"""
        setup = ["{STAMP} > /stamp; ls /workdir > /seen"]
        install = ["cp README.md /copy"]
        env.GREETING = "{{}} from $HOME"
    """
    repo.configure(config.format("hello"), trust=False)
    first, second = project.create(), project.create()
    assert first.read("/stamp") == second.read("/stamp")
    assert (first.read("/seen"), first.read("/copy")) == ("", repo.read("README.md"))
    assert first.run("echo $GREETING").stdout == "hello from /root\n"
    repo.configure(config.format("bye"), trust=False)
    assert project.create().read("/stamp") != first.read("/stamp")


def test_a_failed_setup_names_the_command_and_leaves_nothing(repo, project):
    repo.configure('setup = ["cd src"]', trust=False)
    with pytest.raises(SetupFailed, match=r"(?s)`cd src` failed.*cd: .*`install`"):
        project.create(name="failed")
    assert project.list() == []
    assert "hutch/failed" not in repo.git("branch", "-a")
    repo.configure("", trust=False)
    assert project.create(name="failed").id == "failed"


def test_a_bad_name_or_ref_is_refused(project, env):
    with pytest.raises(AlreadyExists):
        project.create(name=env.id)
    with pytest.raises(NotFound, match="no-such-ref"):
        project.create(from_ref="no-such-ref")
    assert len(project.list()) == 1


def test_caches_are_filled_by_setup_and_not_by_agents(repo, project):
    repo.configure(
        f"""
        caches = ["/cache"]
        install = ["mkdir -p /cache", "test -e /cache/x || {STAMP} > /cache/x", "{STAMP} > /own"]
        """,
        trust=False,
    )
    first = project.create()
    fetched = first.read("/cache/x")
    first.run("echo poison > /cache/x")
    repo.write("README.md", "other\n")
    repo.commit()
    second = project.create()
    assert second.read("/cache/x") == fetched
    assert second.read("/own") != first.read("/own")


def test_a_cached_build_of_other_source_is_out_of_date(repo, project):
    build = "test /target/built -nt README.md || { cp README.md /target/built; touch /rebuilt; }"
    repo.configure(f'caches = ["/target"]\ninstall = ["mkdir -p /target", "{build}"]', trust=False)
    repo.git("switch", "-c", "other")
    repo.write("README.md", "other\n")
    repo.commit()
    repo.git("switch", "main")

    def built_from(ref):
        repo.git("switch", ref)
        repo.write("unique", uuid.uuid4().hex)  # Or the whole result would be reused.
        repo.commit()
        result = project.create().run("cat /target/built; test -e /rebuilt")
        return result.stdout, result.exit_code == 0

    main = repo.read("README.md")
    assert [built_from(ref) for ref in ("main", "other", "main", "main", "other")] == [
        (main, True),
        ("other\n", True),
        (main, True),
        (main, False),
        ("other\n", True),
    ]


def test_the_folders_above_the_workspace_keep_their_owners_and_modes(repo, project):
    repo.configure('workdir = "/tmp/dev/app"\nsetup = ["chown 7:8 /tmp/dev"]', trust=False)

    result = project.create().run("stat -c '%a %u:%g' /tmp /tmp/dev; ls README.md")

    assert result.stdout == "1777 0:0\n755 7:8\nREADME.md\n"


def test_new_variables_keep_every_file_and_process(env):
    env.configure(env={"OLD": "1"})
    before = env.run("echo kept > /root/file").step
    server = env.start("sleep 600")

    step = env.configure(env={"NEW": "2"})

    assert (step.details["rebuilt"], step.notes) == (False, ["No longer set: OLD."])
    assert env.run("cat /root/file; echo $OLD,$NEW").stdout == "kept\n,2\n"
    assert [each.name for each in env.processes() if each.status == "running"] == [server.name]
    env.rewind(before.step)
    assert env.run("echo $OLD,$NEW").stdout == "1,\n"


def test_another_image_keeps_the_workspace_and_can_be_rewound(env, busybox_tar):
    env.configure(env={"KEPT": "yes"})
    before = env.run("echo work > notes; mkdir .venv; touch .venv/x /elsewhere; rm README.md").step
    env.configure(image=f"rootfs:{busybox_tar}", setup=["echo new > /marker"])
    script = "cat notes /marker; ls .venv; echo $KEPT; test ! -e /elsewhere -a ! -e README.md"
    result = env.run(script)
    assert (result.stdout, result.exit_code) == ("work\nnew\nx\nyes\n", 0)
    with pytest.raises(SetupFailed):
        env.configure(setup=["false"])
    assert env.run(script).exit_code == 0
    env.rewind(before.step)
    assert env.run("test -e /elsewhere -a ! -e /marker && gcc --version").exit_code == 0


def test_commands_and_file_tools_run_as_the_configured_user(repo, project, busybox_tar):
    repo.configure(
        f"""
        image = "rootfs:{busybox_tar}"
        user = "builder"
        setup = ["echo builder:x:1234:99::/home/builder:/bin/sh >> /etc/passwd"]
        """
    )
    env = project.create()
    env.write("new/file", "")
    script = "echo more >> README.md; echo $HOME > /dev/stdout; stat -c %u:%g new/file; touch /x"
    result = env.run(script)
    assert (result.stdout, result.exit_code) == ("/home/builder\n1234:99\n", 1)


def test_the_workspace_has_only_what_the_branch_has_or_ignores(
    repo, project, busybox_tar, tmp_path
):
    repo.write(".gitignore", "deps/\n")
    setup = "cd /workdir; echo > from-setup; mkdir venv; echo '*' > venv/.gitignore; echo > venv/x"
    repo.configure(f'setup = ["{setup}"]')
    old = project.create(image=f"rootfs:{busybox_tar}")
    old.run("""
        mkdir -p deps new/deep mixed/deps rules; echo changed > README.md; rm /etc/passwd /etc/group
        touch a.txt src/b deps/x new/deep/x mixed/x mixed/deps/x rules/x; rm -r /root
        echo x > rules/.gitignore
    """)

    env = project.create(image=old.checkpoint(f"oci:{tmp_path}/out"))

    tracked = repo.git("ls-files").split()
    files = env.run("find . -type f ! -path './.git/*' | cut -c3-").stdout.split()
    assert sorted(files) == sorted(
        [*tracked, "deps/x", "mixed/deps/x", "venv/.gitignore", "venv/x"]
    )
    assert env.read("README.md") == repo.read("README.md") and not env.changes().files
    (note,) = env.log()[0].notes
    assert "left out: a.txt, from-setup, mixed/x, new, rules, src/b. " in note
    assert [each.path for each in env.run("mkdir new; touch a.txt new/x").step.files] == [
        "a.txt",
        "new/x",
    ]
    assert env.run("id -un; id -gn; touch ~/x && ls new").stdout == "root\nroot\nx\n"
