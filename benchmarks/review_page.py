"""How soon the review page shows a change's first file, and a new step, in a real Chromium."""

import itertools
import time
from functools import partial

import hutch
from benchmarks.harness import figure, measure, ratio, repository, scratch, size
from tests.support.browser import chromium, new_page, serving

# Playwright's own waiting polls too rarely to time anything.
SHOWN = """(selector) => new Promise(function check(done) {
    const isShown = document.querySelector(selector)?.checkVisibility();
    requestAnimationFrame(() => (isShown ? done() : check(done)));
})"""


def first_file(page, served, envs):
    """Each round follows a new step, so no diff is shown twice."""
    numbers, origin = itertools.count(), f"http://127.0.0.1:{served.port}"

    def prepare(start, env):
        page.goto(f"{origin}/{start}")
        env.write("d000/d00/f000000.txt", f"round {next(numbers)}\n")
        time.sleep(1.5)

    def show(env):
        page.goto(f"{origin}/#/{env.id}", wait_until="commit")
        page.evaluate(SHOWN, ".line.added")

    for how, start in (("in a new page", "icon.svg"), ("in an open page", "#/none")):
        named = {f"first of {files} {how}": env for files, env in envs.items()}
        one, many = measure(
            {name: partial(show, env) for name, env in named.items()},
            before={name: partial(prepare, start, env) for name, env in named.items()},
            rounds=7,
            warmup=1,
        )
        ratio(many, one, at_most=2)


def new_step(page, served, env):
    page.goto(f"http://127.0.0.1:{served.port}/#/{env.id}/steps")
    page.evaluate(SHOWN, "[data-step]")

    def step():
        page.evaluate(SHOWN, f'[data-step="{env.write("new.txt", str(time.time())).step}"]')

    name = "a step, until the page shows it"
    (timing,) = measure({name: step}, before={name: lambda: time.sleep(0.3)}, rounds=20)
    figure("95th percentile", timing.p95, "s", under=1)


def main():
    with scratch() as folder:
        files = size(2000, 20)
        repo = repository(folder / "repo", files)
        with hutch.open(repo.path) as project:
            one, many = project.create(), project.create()
            many.run("sed -i '10s/line/changed line/' d000/*/*")
            with serving(repo.path) as served, chromium() as browser, new_page(browser) as page:
                page.goto(served.address)
                page.evaluate(SHOWN, ".card")
                first_file(page, served, {"1 file": one, f"{files:,} files": many})
                new_step(page, served, many)
