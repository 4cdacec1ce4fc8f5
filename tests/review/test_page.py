"""The review page in a real Chromium."""

import pytest
from playwright.sync_api import expect

from hutch.core.config import Config, Network
from hutch.core.records import Actor, Caller
from hutch.sdk.activity import take_notices
from tests.support import eventually
from tests.support.browser import serving
from tests.support.mcp_client import connect
from tests.support.pictures import png
from tests.support.sites import Site

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("with-chromium")]

AGENT = Caller(Actor.AGENT, "robot")
CODE = "".join(f"value_{number} = {number}\n" for number in range(1, 41))
MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"


def file(page, path):
    return page.get_by_role("article", name=path, exact=True)


def line(page, text):
    return page.locator(".line:visible", has_text=text).last


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def confirm(page, verb):
    button(page.get_by_role("dialog"), verb).click()


def test_from_an_agents_change_through_a_comment_to_a_partial_hand_over(page, repo):
    repo.write("values.py", CODE)
    repo.commit()
    with serving(repo.path, browser="true"), connect(repo.path) as agent:
        folder = repo.path / ".git/hutch/review"
        page.goto(eventually(lambda: next(folder.glob("*.html"), None)).as_uri())
        expect(page.get_by_text("No environments yet")).to_be_visible()
        assert "token" not in page.url

        env = agent.create("Raise some values")
        expect(page.get_by_role("heading", name="Raise some values")).to_be_visible()
        expect(page.get_by_text("They appear here")).to_be_visible()
        edits = "s/= 2$/= 200/; s/= 4$/= 400/; s/= 30$/= 3000/"
        command = f"sed -i '{edits}' values.py; echo extra > extra.txt; echo notes > notes.txt"
        agent.call("run_cmd", env, command=command, explanation="Raise three")
        expect(line(page, "value_30 = 3000").locator(".t-n.word")).to_have_text("3000")

        line(page, "value_30 = 3000").click()
        press(page, "b")
        expect(page.locator("details[open]")).to_contain_text("Raise three")
        press(page, "1", "c")
        page.keyboard.type("Too high; make it 300.")
        press(page, "Escape")
        file(page, "notes.txt").get_by_label("Seen").check()
        button(page, "Send 1 comment").click()
        confirm(page, "Send")
        expect(page.locator("details.comment")).to_contain_text("sent")
        expect(page.locator(".comment")).to_have_count(1)  # The draft can go a moment later.

        told = agent.call("run_cmd", env, command="true")
        assert "values.py:30\n> value_30 = 3000\nToo high; make it 300." in told
        command = "sed -i s/3000/300/ values.py; echo more >> notes.txt"
        agent.call("run_cmd", env, command=command, explanation="It is 300 now.")
        expect(page.locator(".comment .answer")).to_contain_text("It is 300 now.")
        newer = page.get_by_role("button", name="Show newer work")
        expect(newer).to_be_visible()
        expect(line(page, "value_30 = 3000")).to_be_visible()

        newer.click()
        expect(file(page, "notes.txt").get_by_text("changed since you saw it")).to_be_visible()
        button(page, "Since last look").click()
        expect(page.locator(".line.added .code")).to_have_text(["more", "value_30 = 300"])
        expect(page.get_by_text("0 of 2 seen")).to_be_visible()
        button(page, "All changes").click()

        button(page, "Split").click()
        for text in ("value_4 = 400", "value_30 = 300"):
            line(page, text).click()
            press(page, "x")
        file(page, "extra.txt").get_by_label("Choose").check()
        file(page, "notes.txt").get_by_label("Choose").check()
        page.reload()
        expect(button(page, "Apply 2 files and 2 hunks")).to_be_visible()
        agent.call("run_cmd", env, command="echo most >> notes.txt; echo 'end = 0' >> values.py")
        newer.click()
        expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(
            ["notes.txt has changed, and nothing of it is chosen now."]
        )
        confirm(page, "Close")
        expect(file(page, "extra.txt").get_by_label("Choose")).to_be_checked()

        # The agent goes on while the user decides.
        agent.call("run_cmd", env, command="sed -i s/300/666/ values.py; echo late > extra.txt")
        expect(newer).to_be_visible()
        button(page, "Apply 1 file and 2 hunks").click()
        expect(page.get_by_role("dialog")).to_contain_text("There is newer work")
        confirm(page, "Apply")
        expect(page.get_by_text("Applied 1 file and 2 hunks on main.")).to_be_visible()
        left = ["notes", "more", "most", "value_2 = 200", "end = 0"]
        expect(page.locator(".line.added .code")).to_have_text(left)
        expect(button(page, "Apply all")).to_be_visible()

    assert repo.git("status", "--short") == "A  extra.txt\nM  values.py"
    assert repo.read("extra.txt") == "extra\n"
    assert repo.read("values.py") == CODE.replace("= 4\n", "= 400\n").replace("= 30\n", "= 300\n")


def test_controls_checks_and_merging(page, repo, project):
    repo.configure('[checks]\ngreets = "cat greeting.txt"\n')
    with Site() as site:
        network = Network(mode="allow", hosts={"api.test": "127.0.0.1"})
        env = project.create("First", name="first", config=Config(network=network))
        agent = env.acting_as(AGENT)
        agent.write("greeting.txt", "hello\n")
        agent.write(".envrc", "export A=1\n")
        project.create("Newer, but it can wait")
        fetch = f"curl -fsS {site.url('api.test')}"
        agent.run(fetch)
        with serving(repo.path) as served:
            page.goto(served.address)
            expect(page.locator(".card").first).to_contain_text("First")
            expect(page).to_have_title("(1) First · Hutch")
            button(page, "Allow…").click()
            confirm(page, "Allow")
            expect(page.get_by_text("Refused")).to_be_hidden()
            assert agent.run(fetch).exit_code == 0

            press(page, "P")
            expect(page.get_by_text("The agent can take no step")).to_be_visible()
            assert env.inspect().status == "paused"
            press(page, "P")
            expect(page.get_by_text("The agent can take no step")).to_be_hidden()

            press(page, "r")
            expect(page.get_by_label("Output of greets")).to_have_text("hello")
            expect(page.locator(".checks .badge")).to_have_text("passed")

            press(page, "F")
            page.get_by_label("Title").fill("Second")
            press(page, "Enter")
            expect(page.get_by_role("heading", name="Second")).to_be_visible()
            expect(file(page, ".envrc")).to_contain_text("runs by itself")
            expect(page.locator(".card", has_text="Second")).to_contain_text("fork of first@")
            line(page, "export A=1").click()
            press(page, "c")
            page.keyboard.type("Why?")
            press(page, "Escape", "R")
            page.get_by_label("To just after step").fill("1")
            press(page, "Enter")
            expect(page.get_by_role("article")).to_have_count(1)
            expect(page.get_by_label("Comment on .envrc, line 1")).to_have_value("Why?")
            second = project.get(next(it.id for it in project.list() if it.title == "Second"))
            second.write("greeting.txt", "good day\n")
            expect(page.get_by_role("button", name="Show newer work")).to_be_visible()
            press(page, "4")
            page.get_by_label("Compare with").select_option("first")
            expect(file(page, "greeting.txt").locator(".code")).to_have_text(["good day", "hello"])

            press(page, "D")
            expect(page.get_by_role("dialog")).to_contain_text("work that is not merged")
            expect(page.get_by_role("dialog")).to_contain_text("to 1 file:Agreeting.txt")
            second.write("late.txt", "not in the question\n")
            confirm(page, "Discard")
            expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("Discard again")
            confirm(page, "Cancel")
            button(page, "Discard").click()
            confirm(page, "Discard")
            expect(page.locator(".card")).to_have_count(2)

            page.locator(".card", has_text="First").click()
            expect(file(page, ".envrc")).to_be_visible()
            agent.write("greeting.txt", "never shown\n")
            repo.write("greeting.txt", "committed\n")
            repo.commit()
            expect(page.get_by_text("hutch sync first")).to_be_visible()
            press(page, "m")
            expect(page.get_by_role("dialog")).to_contain_text("can leave conflict markers")
            confirm(page, "Merge")
            stopped = page.get_by_role("dialog", name="Stopped at a conflict")
            expect(stopped).to_contain_text("Your files were changed")
            expect(stopped.get_by_role("button")).to_have_text(["Close"])
            confirm(page, "Close")
            unfinished = page.get_by_text("an unfinished merge, with conflicts in greeting.txt")
            expect(unfinished).to_be_visible()
            expect(page.get_by_text("hutch sync first")).to_be_hidden()
            repo.git("reset", "--hard", "HEAD~")
            expect(unfinished).to_be_hidden()

            in_the_way = repo.write("greeting.txt", "my own\n")
            press(page, "m")
            confirm(page, "Merge")
            expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("greeting.txt")
            in_the_way.unlink()
            page.get_by_label("Commit message").fill("Greet")
            press(page, "Control+Enter")
            expect(page.get_by_role("dialog", name="Merged into main as")).to_contain_text(".envrc")

    assert repo.git("log", "-1", "--format=%s") == "Greet"
    assert repo.git("show", "HEAD:greeting.txt") == "hello"


def test_what_comes_from_inside_stays_text_or_is_summed_up(page, repo, project):
    repo.write("before.py", CODE)
    repo.commit()
    env = project.create(MARKUP).acting_as(AGENT)
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{MARKUP[-37:]}</svg>'
    named = "<img src=x onerror=alert(1)>\u202e.html"
    env.write(named, MARKUP, explanation=MARKUP)
    env.write("hidden.py", "if a: # \u202e } \u2066 b\u200b\x1b[2J ⚠️\n")
    env.write("picture.png", png(30, 20))
    env.write("picture.svg", svg)
    env.run(
        "head -c 50000000 /dev/zero | tr '\\0' a > large.txt; head -c 1048576 large.txt > line.txt;"
        "head -c 2048 /dev/zero > binary; seq 1600 > many.txt; echo x > $'latin\\xe9\\n';"
        "mv before.py after.py; echo 'last = 1' >> after.py"
    )
    env.run(["sh", "-c", 'printf "\\033[31m%s" "$0"; exit 3', MARKUP])
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def shown(path):
        page.get_by_role("navigation", name="Files").get_by_title(path, exact=True).click()
        return file(page, path)

    with serving(repo.path) as served:
        page.goto(served.address)
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        expect(shown(named.replace("\u202e", "<U+202E>")).locator(".code")).to_contain_text(MARKUP)
        expect(shown("after.py")).to_contain_text("before.py → after.py")
        expect(file(page, "after.py").locator(".line.added .code")).to_have_text("last = 1")
        expect(file(page, "after.py").locator(".counts")).to_have_text("+1")
        press(page, "e")
        expect(file(page, "after.py").locator(".row")).to_have_count(41)
        marks = shown("hidden.py").locator(".hidden-character")
        expect(marks).to_have_text(["U+202E", "U+2066", "U+200B U+001B"])
        expect(shown("binary")).to_contain_text("binary: 2.0 KB")
        expect(shown("large.txt")).to_contain_text("large: 47.7 MB")
        expect(shown("line.txt")).to_contain_text("a line of 1.0 MB")
        expect(shown("latin\\xe9\n").locator(".code")).to_have_text("x")
        expect(shown("picture.png").locator("img")).to_have_js_property("naturalWidth", 30)
        button(shown("picture.svg"), "Show as an image").click()
        expect(file(page, "picture.svg").locator("img")).to_have_js_property("naturalWidth", 9)
        assert len(page.content()) < 200_000
        button(shown("many.txt"), "Show it").click()
        expect(file(page, "many.txt").locator(".line")).to_have_count(1600)

        press(page, "2")
        page.get_by_text("exit code 3").click()
        expect(page.get_by_label("Output", exact=True)).to_have_text(MARKUP)
        assert page.title() == f"{MARKUP} · Hutch"
        expect(page.locator("body script, body img:not([alt])")).to_have_count(0)
        assert all(
            url.startswith((f"http://127.0.0.1:{served.port}/", "data:")) for url in requests
        )


def test_a_page_that_an_environment_serves_cannot_drive_it(page, repo, env):
    env.write("index.html", "<title>Inside</title>")
    env.start("python3 -m http.server 8000", ports=[8000])
    with serving(repo.path) as served:
        page.goto(served.address)
        with page.context.expect_page() as opening:
            page.get_by_role("link", name="Port 8000").click()
        inside = opening.value
        expect(inside).to_have_title("Inside")
        known = "[opener, document.referrer, document.cookie, sessionStorage.length]"
        assert inside.evaluate(known) == [None, "", "", 0]

        # Even a page that had the token would be turned away.
        attempts = """async ([origin, token, env]) => {
            const body = JSON.stringify({ env, paused: true });
            const post = (more) => fetch(`${origin}/api/pause`, { method: "POST", body, ...more });
            await post({ mode: "no-cors" }).catch(() => {});
            const frame = document.body.appendChild(document.createElement("iframe"));
            await new Promise((done) => Object.assign(frame, { onload: done, src: origin }));
            return post({ headers: { Authorization: `Bearer ${token}` } }).catch(() => "refused");
        }"""
        origin = f"http://127.0.0.1:{served.port}"
        assert inside.evaluate(attempts, [origin, served.token, env.id]) == "refused"
        assert not inside.frames[1].url.startswith(origin)
        assert env.inspect().status != "paused"

        inside.goto(origin)
        expect(inside.get_by_role("alert")).to_contain_text("token is missing")


def test_drafts_and_marks_outlast_every_restart(own_home, page, repo, env, cli):
    env.write("a.txt", "one\ntwo\nthree\n")
    env.write("b.txt", "seen\n")
    draft = page.get_by_role("textbox", name="Comment on lines 1–2")  # noqa: RUF001

    with serving(repo.path) as served:
        page.goto(served.address)
        file(page, "b.txt").get_by_label("Seen").check()
        line(page, "one").click()
        press(page, "J", "c")
        page.keyboard.type("Before the worker, ")
        cli("worker", "stop")
        page.keyboard.type("after it, ")
        env.write("a.txt", "zero\none\ntwo\nthree\n")
        expect(page.get_by_role("button", name="Show newer work")).to_be_visible()
        expect(draft).to_be_focused()
        page.keyboard.type("reloaded, ")
        page.reload()
        expect(line(page, "zero")).to_be_visible()
        expect(draft).to_have_value("Before the worker, after it, reloaded, ")
        expect(page.locator(".row:has(+ .comment) .code")).to_have_text("two")

    expect(page.get_by_text("has stopped")).to_be_visible()
    draft.click()
    press(page, "End")
    page.keyboard.type("and with no server.")
    whole = "Before the worker, after it, reloaded, and with no server."
    with serving(repo.path, "--port", served.port) as served:
        page.goto(served.address)
        expect(page.get_by_text("What you type is kept")).to_be_hidden()
        expect(draft).to_have_value(whole)
        page.wait_for_function("() => !localStorage.length")

    with serving(repo.path) as served:
        page.set_viewport_size({"width": 380, "height": 700})
        page.goto(served.address)
        expect(draft).to_have_value(whole)
        expect(file(page, "b.txt").get_by_label("Seen")).to_be_checked()
        assert page.evaluate("document.documentElement.scrollWidth") == 380
        boxes = [file(page, "a.txt").get_by_label(it).first for it in ("Fold", "Seen")]
        assert abs(boxes[0].bounding_box()["y"] - boxes[1].bounding_box()["y"]) < 12
        press(page, "t", "?")
        expect(page.get_by_role("dialog", name="Keys")).to_contain_text("Next hunk")
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        press(page, "Escape", "s", "Control+Enter")
        expect(draft).to_be_hidden()

    (notice,) = (it for it in take_notices(env.acting_as(AGENT)) if "a.txt:" in it)
    assert f"a.txt:1-2 (now at line 2)\n> one\n> two\n{whole}" in notice
