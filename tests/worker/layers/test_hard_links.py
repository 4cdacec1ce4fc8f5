import re


def test_links_stay_linked_and_are_stored_only_when_they_change(env):
    env.run("mkdir -p d/e; echo 1 > x; ln x d/e/y; ln x /tmp/z")
    env = env.fork()  # With a mount of its own, in which the links are in a lower layer.
    assert env.run("echo 2 >> x; cat d/e/y").stdout == "1\n2\n"

    env = env.fork()
    step = env.run("cat x /tmp/z; echo > other").step
    assert ([change.path for change in step.files], step.other_files) == (["other"], [])

    step = env.run("mkdir /many; cd /many; touch $(seq 2000)").step  # Ends the mount.
    assert not [change for change in step.other_files if not change.path.startswith("/many")]

    for number in range(30):  # Enough for the layer with the links to be merged.
        env.write("other", str(number))
    fork = env.fork()
    assert [change.path for change in fork.write("x", "3\n").files] == ["d/e/y", "x"]
    assert fork.run("cat /tmp/z; mv d moved; echo 4 >> moved/e/y; rm /tmp/z").stdout == "3\n"
    assert fork.run("cat x; stat -c %h x").stdout == "3\n4\n2\n"

    env.run("echo new > t; mv t x")
    assert env.run("cat x d/e/y").stdout == "new\n1\n2\n"


def test_many_links_are_not_copied_and_leave_room_for_others(env):
    env.run("echo 1 > x; ln x y")
    env.run("mkdir /cache; cd /cache; touch $(seq 100); cp -al /cache /installed")
    env = env.fork()

    result = env.run("echo 2 >> x; cat y; stat -c %h /installed/7")

    assert (result.stdout, result.step.other_files) == ("1\n2\n2\n", [])
    (note,) = env.run("echo changed > /installed/7; echo 3 >> x").step.notes
    assert "separated from their other hard links: /installed/7. " in note


def test_a_step_tells_of_a_link_only_where_a_plain_folder_would_have_kept_it(env):
    env.run("mkdir /a; cd /a; for n in $(seq 70); do echo $n > $n; done; cp -al /a /b")
    env.run("head -c 2M /dev/zero > /a/large; ln /a/large /b/large")
    env = env.fork()

    def separated(script):
        return re.findall(r"/[ab]/\w+", "".join(env.run(f"cd /a; {script}").step.notes))

    replace = "sed -i s/$/x/ 1; rm 2 3; echo new > 3; cp -a 4 t; mv t 4; ln -f /b/5 5; cat 6"
    split = "echo >> 7; chmod 600 8; mv 9 moved; ln 10 more; echo >> large"
    expected = ["/a/10", "/a/7", "/a/8", "/a/large", "/a/more", "/a/moved"]
    original = env
    for beside in (":", "sleep 600 &"):
        env = original.fork()
        env.run(beside)
        assert separated(replace) == []
        assert separated(split) == expected
        assert separated("echo >> 7; echo >> moved") == []
        assert separated("echo >> 11; touch $(seq 100 300)") == ["/a/11"]  # Can end the mount.
        env.stop()
