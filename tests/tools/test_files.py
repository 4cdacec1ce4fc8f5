import base64
import re
import resource
import tracemalloc

import pytest

import hutch
from hutch.tools.pages import Pager
from tests.support.pictures import PNG, png


def test_ranges_reach_the_last_line(call):
    call("file_write", target_file="/workdir/..a b é", contents="one\r\ntwo\x0c\nthree")

    def read(first=0, last=0, whole=False):
        return call(
            "file_read",
            target_file="..a b é",
            start_line_one_indexed_inclusive=first,
            end_line_one_indexed_inclusive=last,
            should_read_entire_file=whole,
        )

    assert read() == read(2, 2, whole=True) == "one\r\ntwo\x0c\nthree"
    assert read(2.0, 9) == read(2) == "two\x0c\nthree"
    assert read(last=1) == "one\r\n"
    beyond = call.error("file_read", target_file="..a b é", start_line_one_indexed_inclusive=4)
    assert "only 3 lines" in beyond


def test_a_long_file_is_read_page_by_page(call):
    text = "".join(f"line {number} é\n" for number in range(3000))
    call("file_write", target_file="long", contents=text)

    pages, first = [], 1
    while first:
        page = call("file_read", target_file="long", start_line_one_indexed_inclusive=first)
        assert len(page.encode()) < 11_000
        body, _, remark = page.partition("\n[Lines ")
        pages.append(body)
        first = remark and int(re.search(r"inclusive=(\d+)", remark)[1])
    assert "".join(pages) == text


def peak_memory(work):
    """What `work` returns, and the most bytes that this process had allocated for it."""
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_reading_a_part_of_a_large_file_takes_little_memory(call, project):
    env, size = project.get(call.id), 32_000_000
    env.write("/tmp/image", PNG[:-12] + bytes(size) + PNG[-12:])
    env.run(
        f"cd /tmp; yes 'line é.' | head -c {size + 4} >lines; tr -d '\\n' <lines >line; "
        f"truncate -s {size} binary; printf '\\351' >>lines",
    )
    five = {"start_line_one_indexed_inclusive": 3_000_000}
    five |= {"end_line_one_indexed_inclusive": 3_000_004}

    def read(name, **lines):
        text, peak = peak_memory(lambda: call("file_read", target_file=f"/tmp/{name}", **lines))
        assert peak < size / 2
        return text

    assert read("lines", **five).startswith("line é.\n" * 5 + "\n[This file is not UTF-8.")
    assert "[Lines 1-1111 of 3555557." in read("lines")
    assert "binary file (application/octet-stream, 30.5 MB)" in read("binary")
    assert "(image/png, 30.5 MB, 3x2). To see it" in read("image")
    output = int(re.search(r"output=(\d+)", read("line"))[1])
    assert call("more", output=output, offset=24_000_000).startswith("line é." * 1250 + "\n[...")

    view, peak = peak_memory(lambda: env.view("/tmp/line"))
    assert view.is_utf8 and peak < 1.5 * len(view.data)


def test_a_secret_is_masked_in_a_range_and_in_the_rest_of_a_long_line(serve, repo, monkeypatch):
    monkeypatch.setenv("TOKEN", secret := "the-real-value")
    repo.configure('[secrets.TOKEN]\nfrom = "env://TOKEN"')
    agent = serve()
    env = agent.create()
    # The first one lies across the end of the first chunk that the worker sends.
    line = "printf %262140s; echo $TOKEN; printf %2000000s; printf $TOKEN; printf %20000s"
    agent.call("run_cmd", env, command=f"({line}) >/tmp/f")

    first = agent.call("file_read", env, target_file="/tmp/f", end_line_one_indexed_inclusive=1)
    second = agent.call("file_read", env, target_file="/tmp/f", start_line_one_indexed_inclusive=2)
    output = int(re.search(r"output=(\d+)", second)[1])
    middle = agent.call("more", output=output, offset=1_999_999)

    assert first.endswith(" ***\n") and middle.startswith(" *** ")
    assert secret not in first + second + middle


def test_a_long_result_that_cannot_be_kept_says_why():
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)

    def parts():
        yield bytes(2 << 20)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, hard))
        yield bytes(1 << 20)

    try:
        with pytest.raises(hutch.Error, match="temporary file: File too large"):
            Pager().shorten_parts(parts())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def test_edit_list_search_and_delete(call):
    written = call("file_write", target_file="src/b.py", contents="x = 1\nx = 1\n")
    assert "written successfully" in written and f"hutch/{call.id}" in written
    edit = {"target_file": "src/b.py", "search_text": "x = 1", "replace_text": "y = 2"}

    second = re.search(r"Match 2 \(ID: (\w{8})\)", call.error("file_edit", **edit))[1]

    assert "edited successfully" in call("file_edit", **edit, which_match=second)
    assert call("search", pattern="Y =", glob="*.py", ignore_case=True) == "src/b.py:2:y = 2"
    assert {"src/", "README.md"} <= set(call("file_list", path="/workdir").splitlines())
    assert "+y = 2" in call("diff") and "+y = 2" in call("log", patch=True)
    assert "deleted successfully" in call("file_delete", target_file="src/b.py")
    assert call("file_list", path="src") == "app.py"


def test_no_path_leads_out(agent, call, repo, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("mine")
    call("run_cmd", command=f"ln -s {outside} link")

    for path in ("link", "../../x", f"../..{outside}", str(repo.path / "README.md")):
        agent.begin("file_write", call.id, target_file=path, contents="theirs").result()

    assert outside.read_text() == "mine"
    assert repo.git("status", "--porcelain") == ""


def test_fork_and_rewind(agent, call):
    call("file_write", target_file="/opt-in/a", contents="one")
    call("file_write", target_file="/opt-in/a", contents="two")

    fork = agent.json("fork", call.id, step=1)["id"]
    undo = re.search(r"rewind to (\d+)", call("rewind", step=0))[1]

    assert agent.call("file_read", fork, target_file="/opt-in/a") == "one"
    call.error("file_read", target_file="/opt-in/a")
    call("rewind", step=int(undo))
    assert call("file_read", target_file="/opt-in/a") == "two"


def test_images_come_back_as_images_and_other_binaries_are_described(agent, call, project):
    env = project.get(call.id)
    env.write("shot", PNG)
    env.write("cut.png", PNG[:-20])
    env.write("huge.png", png(8001, 1))
    env.write("a.out", b"\x7fELF" + bytes(2044))

    text, image = agent.begin("file_read", call.id, target_file="shot").result().content

    assert "image/png" in text.text and "3x2" in text.text
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)
    assert "is a binary file (image/png" in call("file_read", target_file="cut.png")
    assert "8000 pixels" in call("file_read", target_file="huge.png")
    assert "(application/x-elf, 2.0 KB)" in call("file_read", target_file="a.out")


def test_edits_keep_line_ends_and_encodings(call, project):
    env = project.get(call.id)
    env.write("crlf", b"one\r\ntwo\r\n")
    env.write("latin", "café = 1\nnaïve\n".encode("latin-1"))
    env.write("wide", "é = 1\r\n".encode("utf-16"))

    call("file_edit", target_file="crlf", search_text="two", replace_text="two\nmore")
    assert env.read_bytes("crlf") == b"one\r\ntwo\r\nmore\r\n"

    line, *_, note = call("file_read", target_file="latin").splitlines()
    assert line == r"caf\xe9 = 1" and "not UTF-8" in note
    call("file_edit", target_file="latin", search_text=line, replace_text=line.replace("1", "2"))
    for old, new in (("caf\ufffd", "x"), ("2", "è")):
        error = call.error("file_edit", target_file="latin", search_text=old, replace_text=new)
        assert "not UTF-8" in error
    assert env.read_bytes("latin") == "café = 2\nnaïve\n".encode("latin-1")

    assert "iconv -f UTF-16" in call("file_read", target_file="wide")
    error = call.error("file_edit", target_file="wide", search_text="1", replace_text="22")
    assert "iconv -f UTF-16" in error and env.read_bytes("wide") == "é = 1\r\n".encode("utf-16")


def test_several_edits_are_all_made_or_none(call, project):
    env = project.get(call.id)
    env.write("f", "a a b\n")
    first = {"search_text": "a", "replace_text": "c", "replace_all": True}

    error = call.error(
        "file_edit", target_file="f", edits=[first, {"search_text": "a", "replace_text": ""}]
    )
    assert "edit 2 of 2 failed" in error and (env.read("f"), env.inspect().step) == ("a a b\n", 1)

    call("file_edit", target_file="f", edits=[first, {"search_text": "c b", "replace_text": "c"}])
    assert (env.read("f"), env.inspect().step) == ("c c\n", 2)
    call("file_edit", target_file="f", search_text="c", replace_text="cc", replace_all=True)
    assert env.read("f") == "cc cc\n"
    assert "`edits`" in call.error("file_edit", target_file="f", search_text="c", edits=[first])
    assert "missing `replace_text`" in call.error("file_edit", target_file="f", search_text="c")


def test_globs_and_context(call):
    call(
        "run_cmd",
        command="mkdir -p 'app/[id]' skip; seq 12 | tee 'app/[id]/a.ts' >skip/b.ts; : >app/c.tsx;"
        "echo skip >>.gitignore",
    )

    assert call("file_list", path=".", glob="*.{ts,tsx}") == "app/[id]/a.ts\napp/c.tsx"
    assert call("file_list", path="app", glob="/workdir/app/*.ts*") == "c.tsx"
    assert call("file_list", path="skip", glob="*.ts") == "b.ts"
    assert call("file_list", path=".", glob="*.rs") == "No file matches."
    assert "not a glob" in call.error("file_list", path=".", glob="../*")
    found = call("search", pattern="^(2|3|9)$", path="app/[id]", glob="*.ts", context=1)
    assert found.replace("app/[id]/a.ts", "").split() == (
        ["-1-1", ":2:2", ":3:3", "-4-4", "--", "-8-8", ":9:9", "-10-10"]
    )
    assert call("search", pattern="^12$", path="skip") == "skip/b.ts:12:12"


def test_an_unknown_argument_is_refused_with_the_nearest_name(call, project):
    misspelt = {"search_text": "a", "replace_text": "b", "replaceAll": True}
    for tool, arguments, nearest in [
        ("run_cmd", {"command": "touch x", "timout": 5}, "timeout"),
        ("file_read", {"file_path": "README.md"}, "target_file"),
        ("file_edit", {"target_file": "README.md", "edits": [misspelt]}, "replace_all"),
        ("config", {"config": {"image": "x"}}, "base_image"),
    ]:
        assert f"Did you mean `{nearest}`?" in call.error(tool, **arguments)

    assert project.get(call.id).inspect().step == 0
    assert call("file_list", path="src", wait_for_previous=True) == "app.py"
