"""Random projects mean the same to Hutch as to the real `docker compose config`.

HUTCH_TEST_PROJECTS sets how many are tried.
"""

import json
import os
import random
import subprocess

import pytest

from hutch.client.config.compose.reader import read_compose
from hutch.core.image_names import parse_image
from hutch.errors import ConfigError
from tests.support.repos import small_repo
from tests.support.tools import tool

pytestmark = pytest.mark.slow

SHELL = {"SET": "from shell", "EMPTY": "", "BOTH": "shell wins"}
NAMES = ["SET", "EMPTY", "BOTH", "UNSET", "DOT", "QUOTED"]
SCALARS = ["3.10", "010", "0x1F", "1_000", "True", "yes", "no", "22:22", "1.0", "-5", "a#b", "é"]
WORDS = ["a", "'b c'", '"d \\" e"', "f\\ g", "''", '"h\'i"', "--x=1", "'\\n'", "j'k'l", "&& m"]


class Generator(random.Random):
    def some(self, items, most=3):
        return self.sample(items, self.randint(1, min(most, len(items))))

    def template(self, level=0):
        def part():
            name = self.choice(NAMES)
            inner = self.template(level + 1) if level < 2 else "z"
            operator = self.choice([":-", "-", ":+", "+"])
            forms = [f"${name}.", f"${{{name}}}", f"${{{name}{operator}{inner}}}", "${SET:?no}"]
            return self.choice([*forms, "${EMPTY?}", "$$", "$$SET", "$1", "x y", "="])

        return "".join(part() for _ in range(self.randint(1, 3)))

    def dotenv(self, names):
        def line(name):
            text = self.template().replace("$$", "")
            values = [text, f'"{text}\\n\\$\\"\\q"', f"'{text}\\n'", f"{text} # c", "a#b", ""]
            value = self.choice([*values, '"two\nlines" # c', "'it\\'s'", "a$$b", "C:\\dir"])
            return (
                self.choice(["", "export ", "  "]) + name + self.choice(["=", " = ", ": "]) + value
            )

        return "# A comment\n\n" + "".join(f"{line(name)}\n" for name in names) + "SET\n"

    def assignments(self):
        names = self.some(["A", "B", "C", "DOT", "SET", "UNSET"], 4)
        if self.random() < 0.5:
            return json.dumps([self.choice([it, f"{it}={self.template()}"]) for it in names])
        values = (
            self.choice([json.dumps(self.template()), "null", *self.some(SCALARS)]) for _ in names
        )
        return "{" + ", ".join(map(": ".join, zip(names, values, strict=True))) + " }"

    def command(self):
        words = json.dumps(" ".join(["run", *self.some(WORDS, 4)]))
        return self.choice([words, words, json.dumps(["run", self.template()]), "[]", "null"])

    def service(self, number, others, *, tags):
        port = 1000 * (number + 1) + 10 * self.randrange(99)
        ports = [port, f"{port + 1}:80", f"127.0.0.1:{port + 2}-{port + 3}:81-82", "83-84/tcp"]
        ports += [
            {"target": 85, "published": str(port + 4)},
            f"[::1]:{port + 5}:86",
            "127.0.0.1::87",
        ]
        volumes = [
            "data:/a",
            "./src:/a:ro",
            "/e/",
            "/b",
            "./src/../x:/b:z",
            "data:/c:nocopy,ro",
            ".:/d",
        ]
        volumes += [{"type": "bind", "source": "./src", "target": "/c", "read_only": True}]
        tests = ["a || b", ["CMD", "a", "b"], ["CMD-SHELL", "a $$B"], ["NONE"]]
        keys = {
            "environment": self.assignments(),
            "env_file": self.choice(["a.env", "[a.env, b.env]", "[{path: no, required: false}]"]),
            "command": self.command(),
            "entrypoint": self.command(),
            "ports": json.dumps(self.some(ports)),
            "volumes": json.dumps(self.some(volumes)),
            "healthcheck": json.dumps({"test": self.choice(tests)}),
            "user": self.choice(['"1000"', "app:staff", "${UNSET:-root}"]),
            "working_dir": self.choice(["/srv", "/app"]),
            "build": self.choice(["./src", "{context: ., target: dev}", "{dockerfile: src/D}"]),
        }
        if self.random() < 0.3:
            keys["build"] = f"{{context: ., args: {self.assignments()}}}"
        if others:
            waits = {it: {"condition": "service_healthy"} for it in self.some(others)}
            keys["depends_on"] = json.dumps(self.choice([waits, self.some(others)]))
        marks = ["", "", "", "!override ", "!reset "] if tags else [""]
        lines = (f"{key}: {self.choice(marks)}{keys[key]}" for key in self.some(list(keys), 7))
        # To Compose, a null with that tag is the word.
        return [line.replace("!override null", "null") for line in lines]

    def project(self):
        def file(services, top=""):
            lines = (
                f"  {name}:\n" + "".join(f"    {it}\n" for it in keys) for name, keys in services
            )
            return f"{top}services:\n{''.join(lines)}volumes: {{data: }}\n"

        names, first, second = ["one", "two", "three"], [], []
        for number, name in enumerate(names):
            start = ["extends: {file: lib/base.yaml, service: base}"] if name == "two" else []
            start += ["<<: *shared"] if self.random() < 0.5 else []
            start += [f"profiles: [{self.choice('pq')}]"] if name == "three" else []
            keys = self.service(number, ["extra", *names[:number]], tags=False)
            first.append((name, [f"image: {name}:${{UNSET:-1}}", *start, *keys]))
            second.append((name, self.service(number, names[:number], tags=True)))
        top = "version: '3.8'\ninclude: [lib/extra.yaml]\n"
        top += f"x-shared: &shared\n  user: shared\n  environment: {self.assignments()}\n"
        return {
            "compose.yaml": file(first, top),
            "more.yaml": file(second),
            "lib/base.yaml": file([("base", self.service(4, [], tags=False))]),
            "lib/extra.yaml": file([("extra", ["image: e", *self.service(5, [], tags=False)])]),
            ".env": self.dotenv(["DOT", "BOTH", "QUOTED"]) + "COMPOSE_PROFILES=p\n",
            "lib/.env": self.dotenv(["DOT", "UNSET"]).replace("UNSET", "OTHER"),
            **{
                f"{at}{it}.env": self.dotenv(self.some([*"ABD"]))
                for it in "ab"
                for at in ("", "lib/")
            },
        }


def by_compose(root, files):
    """None if Compose refuses the project."""
    options = [word for each in files for word in ("-f", each)]
    argv = [tool("docker-compose"), *options, "config", "--format", "json"]
    done = subprocess.run(argv, cwd=root, env=SHELL | {"HOME": str(root)}, capture_output=True)
    if done.returncode:
        return None
    # It prints a file that can be read again, in which each `$` is doubled.
    services = json.loads(done.stdout.replace(b"$$", b"$"))["services"]
    return {name: _from_compose(service, root) for name, service in services.items()}


def _from_compose(service, root):
    def without_unset(values):
        return {name: value for name, value in (values or {}).items() if value is not None}

    def source(volume):
        is_bind = volume["type"] == "bind"
        return os.path.relpath(volume["source"], root) if is_bind else volume.get("source")

    image, test = service.get("image"), service.get("healthcheck", {}).get("test")
    if build := service.get("build"):
        file = os.path.join(build["context"], build["dockerfile"])
        paths = (os.path.relpath(each, root) for each in (file, build["context"]))
        image = (*paths, build.get("target"), without_unset(build.get("args")))
    ports = service.get("ports", ())
    return {
        **{key: service.get(key) for key in ("command", "entrypoint", "user")},
        "image": image,
        "workdir": service.get("working_dir"),
        "env": without_unset(service.get("environment")),
        "ports": {it["target"] for it in ports},
        "localhost": {f"{it['published']}:{it['target']}" for it in ports if it.get("published")},
        "volumes": {
            os.path.normpath(it["target"]): (source(it), it.get("read_only", False))
            for it in service.get("volumes", ())
        },
        "test": test and {"NONE": [], "CMD": test[1:], "CMD-SHELL": test[-1]}[test[0]],
        "waits": {name: it["condition"] for name, it in service.get("depends_on", {}).items()},
    }


def by_hutch(root, files):
    services = read_compose([root / each for each in files], root).services
    return {name: _from_hutch(service) for name, service in services.items()}


def _from_hutch(service):
    image, conditions = service["image"], {"completed": "completed_successfully"}
    if image.startswith("dockerfile:"):
        build = parse_image(image)
        image = (build.path, build.context, build.target, dict(build.arguments))
    return {
        **{key: service.get(key) for key in ("command", "entrypoint", "user", "workdir")},
        "image": image,
        "env": {name: it.replace("$$", "$") for name, it in service.get("env", {}).items()},
        "ports": set(service.get("ports", ())),
        "localhost": set(service.get("localhost", ())),
        "volumes": {
            it["to"]: (it.get("from") or it.get("name"), it.get("read_only", False))
            for it in service.get("volumes", ())
        },
        "test": service.get("healthcheck", {}).get("command"),
        "waits": {
            name: f"service_{conditions.get(it, it)}"
            for name, it in service.get("depends_on", {}).items()
        },
    }


def test_random_projects(tmp_path, monkeypatch, home):
    for name in (*NAMES, *"ABCD", "COMPOSE_PROFILES"):
        monkeypatch.delenv(name, raising=False)
    for name, value in SHELL.items():
        monkeypatch.setenv(name, value)
    repo, files = small_repo(tmp_path / "repo"), ["compose.yaml", "more.yaml"]
    seeds = range(int(os.environ.get("HUTCH_TEST_PROJECTS", "12")))
    compared = 0

    for seed in seeds:
        for name, text in Generator(seed).project().items():
            (repo.path / name).parent.mkdir(exist_ok=True)
            (repo.path / name).write_text(text)
        repo.git("add", "--force", ".")
        if (expected := by_compose(repo.path, files)) is None:
            with pytest.raises(ConfigError):
                by_hutch(repo.path, files)
        else:
            assert by_hutch(repo.path, files) == expected, f"seed {seed}"
            compared += 1

    assert compared > 0.8 * len(seeds)
