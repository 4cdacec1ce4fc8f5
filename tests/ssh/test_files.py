"""The real sftp, scp and rsync, against an image that has none of them."""

import os
import random
import subprocess


def tree(folder):
    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        return (status.st_mode, int(status.st_mtime), path.read_bytes()) if path.is_file() else None

    return {path.relative_to(folder): described(path) for path in folder.rglob("*")}


def fill(folder):
    (folder / "deep/empty").mkdir(parents=True)
    (folder / "large.bin").write_bytes(random.Random(2).randbytes(20 << 20))
    (folder / "deep/run me.sh").write_text("#!/bin/sh\n")
    (folder / "deep/run me.sh").chmod(0o750)
    (folder / os.fsdecode(b"caf\xe9")).write_text("")
    os.utime(folder / "large.bin", (1e9, 1e9))
    return folder


def test_copies_come_back_as_they_went(connect, tmp_path):
    env, ssh = connect()
    sent, host = fill(tmp_path / "sent"), ssh.host

    with ssh.shared():
        for number, options in enumerate((["-rp"], ["-rp", "-O"])):
            ssh.run("scp", *options, sent, f"{host}:/tmp/scp{number}")
            ssh.run("scp", *options, f"{host}:/tmp/scp{number}", tmp_path / f"scp{number}")
            assert tree(tmp_path / f"scp{number}") == tree(sent)

        (sent / "link").symlink_to("deep/run me.sh")
        (sent / "large.bin").rename(sent / "deep/large.bin")
        before = env.inspect().step
        ssh.run("rsync", "-a", f"{sent}/", f"{host}:/tmp/synced/")
        (sent / "link").unlink()
        (sent / "other").symlink_to("/nowhere")
        ssh.run("rsync", "-az", "--delete", f"{sent}/", f"{host}:/tmp/synced/")
        ssh.run("rsync", "-a", f"{host}:/tmp/synced/", tmp_path / "synced")
        assert tree(tmp_path / "synced") == tree(sent)
        changed = [each.path for step in env.steps(before + 1) for each in step.other_files]
        assert changed and all(path.startswith("/tmp/synced") for path in changed)
        assert env.diff() == "" and env.run("command -v rsync").exit_code

        # The image's own rsync comes first.
        env.run("printf '#!/bin/sh\\necho own >&2' >/bin/rsync; chmod +x /bin/rsync")
        assert "own" in ssh.run("rsync", sent / "other", f"{host}:", check=False).stderr


def test_sftp(connect, tmp_path):
    env, ssh = connect('user = "1000"\nfiles.read_only = ["README.md", "*.lock"]')
    (note := tmp_path / "note").write_text("a longer text\n")
    (short := tmp_path / "short").write_text("short\n")
    note.chmod(0o700)
    env.run("ln -s README.md alias; ln -s made dangling; echo one >first; ln first second")

    with ssh.shared():
        before = env.inspect().step
        ssh.sftp(f"put -p {note} note")
        ssh.run("scp", short, f"{ssh.host}:note")
        saves = list(env.steps(before + 1))
        assert [(each.actor, len(each.files)) for each in saves] == 2 * [("user", 1)]
        info = env.stat("note")
        assert (env.read("note"), info.uid, info.mode) == ("short\n", 1000, 0o700)

        listed = ssh.sftp(
            f"""
            rename src lib
            mkdir made.d
            ln -s lib/app.py soft
            ln lib/app.py hard
            chmod 755 hard
            put {short} dangling
            put {short} first
            put {short} resumed
            reput {note} resumed
            rename note made.d/note
            cp resumed copied
            rm made.d/note
            rmdir made.d
            ls -l
            """
        ).stdout
        assert "lrwxrwxrwx" in listed and "made.d" not in listed.rpartition("ls -l")[2]
        script = "stat -c '%a %h' lib/app.py; readlink soft; cat made second copied"
        assert env.run(script).stdout == "755 2\nlib/app.py\nshort\nshort\nshort\ner text\n"

        before = env.inspect().step
        refused = {
            f"put {short} README.md": "README.md is read-only",
            f"put {short} alias": "README.md is read-only",
            f"put {short} new.lock": "new.lock is read-only",
            "rename README.md other": "README.md is read-only",
            "rename first README.md": "README.md is read-only",
            "rm README.md": "README.md is read-only",
            "chmod 777 alias": "README.md is read-only",
            f"put {short} /etc/passwd": "Permission denied",
            "chmod 4755 first": "cannot set a setuid",
            "chown 0 first": "Permission denied",
            "chmod 777 /etc": "Permission denied",
            f"put {short} missing/file": "No such file",
            "rmdir lib": "Failure",
            f"get {note} {tmp_path}/leak": "not found",
        }
    said = ssh.sftp("".join(f"-{line}\n" for line in refused)).stderr
    for reason in set(refused.values()):
        assert said.count(reason) >= [*refused.values()].count(reason), said
    assert env.inspect().step == before

    # Half an upload leaves the file as it was.
    os.truncate(note, 1 << 20)
    argv = ssh.argv("sftp", "-vvv", "-l800", "-b", "-", ssh.host)
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(argv, bufsize=0, **pipes) as upload:
        upload.stdin.write(f"put {note} first\n".encode())
        assert any(b"In write loop, ack" in line for line in upload.stderr)
        upload.kill()
        upload.stderr.read()  # Until ssh and the server have ended too.
    assert env.read("first") == "short\n"
