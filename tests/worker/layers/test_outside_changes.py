"""Changes that come with no write to the mounted file system."""

MAPPER = """
import mmap
memory = mmap.mmap((file := open("data", "r+b")).fileno(), 1)
while True:
    with open("/dev/shm/ask") as ask:
        memory[:1] = ask.read().encode()
    open("/dev/shm/done", "w").close()
"""


def test_each_write_through_a_memory_map_belongs_to_its_step(env):
    env.run("printf 0 > data")
    env.start("sleep 600")
    env.run("mkfifo /dev/shm/ask /dev/shm/done")
    env.start(["python3", "-c", MAPPER])

    steps = [env.run(f"printf {digit} > /dev/shm/ask; cat /dev/shm/done").step for digit in "123"]

    assert [env.fork(step.step).read("data") for step in steps] == ["1", "2", "3"]


def test_a_mounted_file_that_is_replaced_by_rename(repo, project, tmp_path):
    def save(text):
        (tmp_path / "saved").write_text(text)
        (tmp_path / "saved").rename(tmp_path / "settings")

    save("one")
    repo.configure(f'mounts = [{{ from = "{tmp_path}/settings", to = "/settings" }}]')
    env = project.create()
    assert env.run("cat /settings").stdout == "one"
    save("two")
    assert (env.read("/settings"), env.run("cat /settings").stdout) == ("two", "two")
    env.start("sleep 600")
    save("three")
    assert "was replaced" in env.run("cat /settings").step.notes[0]
    env.stop()
    assert env.run("cat /settings").stdout == "three"
