import io
import json
import subprocess
import tarfile

import pytest
import zstandard

from hutch.agent.programs import npm
from hutch.agent.programs.bundle import Bundle
from hutch.errors import InvalidInput
from hutch.worker.runs.programs import Programs


def package(folder, code, *needs):
    folder.mkdir(parents=True)
    (folder / "package.json").write_text(json.dumps({"dependencies": dict.fromkeys(needs, "*")}))
    (folder / "index.js").write_text(code)
    return folder


def placed(bundle, state):
    packed = io.BytesIO()
    bundle.write(packed)
    programs = Programs(state)
    assert not programs.place(bundle.digest, state / "tools")
    programs.store(bundle.digest, io.BytesIO(packed.getvalue()))
    assert programs.place(bundle.digest, state / "tools")
    programs.collect(-1)
    assert not list((state / "programs").iterdir())
    return state / "tools" / bundle.digest


def test_an_npm_package_brings_what_it_needs_and_nothing_else(tmp_path):
    modules = tmp_path / "node_modules"
    code = "console.log(require('a'), require('b'))"
    agent = package(modules / "@scope/agent", code, "a", "b", "absent")
    package(modules / "a", "module.exports = 'a with ' + require('b')", "b")
    package(modules / "a/node_modules/b", "module.exports = 'b2'", "a")
    package(modules / "b", "module.exports = 'b1'")
    package(modules / "unrelated", "")
    (tmp_path / "secret").write_text("secret")
    (agent / "link").symlink_to(tmp_path / "secret")
    assert npm.containing_package(agent / "index.js") == agent

    bundle = Bundle()
    npm.add_package(bundle, "program", agent)
    bundle.start_with_interpreter("node", "program/index.js")

    assert not [name for name in bundle.files if "unrelated" in name or "link" in name]
    (tmp_path / "state").mkdir()
    folder = placed(bundle, tmp_path / "state")
    modules.rename(tmp_path / "gone")
    assert subprocess.check_output([folder / "start"], text=True) == "a with b2 b1\n"


@pytest.mark.parametrize(
    ("name", "kind"),
    [("../out", tarfile.REGTYPE), ("link", tarfile.SYMTYPE), ("device", tarfile.CHRTYPE)],
)
def test_a_program_holds_only_plain_files_of_its_own(tmp_path, name, kind):
    entry = tarfile.TarInfo(name)
    entry.type = kind
    packed = zstandard.compress(entry.tobuf() + bytes(1024))
    with pytest.raises(InvalidInput, match="cannot hold"):
        Programs(tmp_path).store("0123abcd", io.BytesIO(packed))
    assert [path.name for path in tmp_path.rglob("*")] == ["programs"]
