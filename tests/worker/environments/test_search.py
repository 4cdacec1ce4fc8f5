import os

from hutch.core.config import Config, Mount

FILES = {
    ".gitignore": "*.log\nbuild/\n",
    "a.py": "one\nneedle\nthree\nneedle\nfive\n",
    "a/b.py": "needle",
    "a/deep/c.txt": "x\r\nneedle\r\n",
    "a/skipped.log": "needle\n",
    "build/d.py": "needle\n",
    "binary.py": "needle\0",
    "new\nline.py": "needle\n",
    os.fsdecode(b"caf\xe9.py"): "needle\n",
}


def test_a_mount_is_searched_as_the_layers_are(project, tmp_path):
    shared = tmp_path / "shared"
    for name, text in FILES.items():
        (shared / name).parent.mkdir(parents=True, exist_ok=True)
        (shared / name).write_text(text)
    (tmp_path / "outside").write_text("needle\n")
    (shared / "link.py").symlink_to(tmp_path / "outside")
    env = project.create(config=Config(mounts=(Mount(source=str(shared), to="/workdir/m"),)))
    assert env.run("cp -r m l").exit_code == 0

    def found(top, path="", **options):
        matches = env.search("needle", f"{top}/{path}", **options)
        return [(each.path[2:], each.line, each.before, each.after) for each in matches]

    for options in (
        {},
        {"context": 2},
        {"context": 1, "limit": 2},
        {"glob": "*.py"},
        {"glob": "a/*"},
        {"glob": "a/deep"},
        {"glob": "**/{b,c}.*"},
        {"path": "a", "glob": "deep/**"},
        {"path": "build"},
        {"path": "a/skipped.log"},
    ):
        assert found("m", **options) == found("l", **options) != [], options
    names = ["a.py", "a.py", "a/b.py", "a/deep/c.txt", "caf\\xe9.py", "new\nline.py"]
    assert [each.path for each in env.search("needle")] == [
        f"{top}/{name}" for top in "lm" for name in names
    ]
    assert found("m", context=2)[1] == ("a.py", 4, ["needle", "three"], ["five"])
    assert [each.name for each in env.list_files(glob="b.py")] == ["l/a/b.py", "m/a/b.py"]
    assert env.search("EXIT_FAILURE", "/usr/include", glob="/stdlib.h")[0].path == (
        "/usr/include/stdlib.h"
    )
