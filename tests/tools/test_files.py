import re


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
