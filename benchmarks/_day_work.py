"""The project of the `day` benchmark, and the steps that an agent takes in it."""

import random
import re
import shutil
from typing import NamedTuple

from tests.support import tools
from tests.support.repos import Repo

SITE = {
    ".gitignore": "__pycache__/\n*.log\n",
    "manage.py": """\
import os, sys
from django.core.management import execute_from_command_line

os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
execute_from_command_line(sys.argv)
""",
    "shop/__init__.py": "",
    "shop/settings.py": """\
SECRET_KEY, DEBUG, ALLOWED_HOSTS, ROOT_URLCONF = "dev", True, ["*"], "shop.views"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "HOST": "127.0.0.1"}}
DATABASES["default"] |= {"NAME": "shop", "USER": "postgres"}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "loggers": {"django.db.backends": {"level": "DEBUG", "handlers": ["console"]}},
}
""",
    "shop/models.py": """\
from django.db import models

class Order(models.Model):
    item = models.CharField(max_length=50, db_index=True)
    note = models.TextField()
    placed = models.DateTimeField(auto_now_add=True)
""",
    "shop/views.py": """\
from django.http import JsonResponse
from django.urls import path
from shop.models import Order

def order(request, item):
    made = Order.objects.create(item=item, note=f"Wrap {item} as a gift. " * 20)
    return JsonResponse({"id": made.id})

def newest(request):
    return JsonResponse({"items": [each.item for each in Order.objects.order_by("-id")[:20]]})

urlpatterns = [path("", newest), path("order/<item>", order)]
""",
    "shop/tests.py": """\
from django.test import TestCase

class OrderTests(TestCase):
    def test_orders_are_listed(self):
        for number in range(20):
            self.client.post(f"/order/item-{number}")
        self.assertEqual(len(self.client.get("/").json()["items"]), 20)
""",
}
MIGRATE = "python3 manage.py makemigrations shop && python3 manage.py migrate"
SERVE = "python3 manage.py runserver >>server.log 2>&1"
# An edit makes the server restart, and it refuses connections meanwhile.
REQUEST = "for try in $(seq 600); do curl -sSf {} 2>/dev/null && exit; sleep 0.05; done; exit 1"
_DJANGO_TESTS = "PYTHONPATH=.:$PYTHONPATH python3 tests/runtests.py --parallel 1 "
_COMMIT = "git add --all && git -c user.name=Agent -c user.email=agent@example.com commit -qm "


class Task(NamedTuple):
    files: tuple[str, ...]
    """What its edits go to."""
    tests: str


TASKS = (
    Task(
        ("shop/views.py", "shop/models.py", "shop/tests.py"),
        "python3 manage.py test --no-input shop",
    ),
    Task(
        ("django/core/paginator.py", "tests/pagination/tests.py", "docs/ref/paginator.txt"),
        _DJANGO_TESTS + "pagination",
    ),
    Task(
        ("django/core/signing.py", "tests/signing/tests.py", "docs/topics/signing.txt"),
        _DJANGO_TESTS + "signing",
    ),
    Task(
        ("django/db/models/query.py", "tests/lookup/tests.py", "docs/ref/models/querysets.txt"),
        _DJANGO_TESTS + "lookup",
    ),
)
MIX = {"read": 17, "search": 5, "edit": 11, "write": 1, "command": 7, "requests": 6, "tests": 2}
"""Of each task, which then ends with a commit."""
_COMMANDS = (
    "git status --short",
    "git diff",
    "git log --oneline -5",
    "ls -l shop django/core",
    "tail -n 30 server.log",
    "wc -l django/core/*.py",
    "find docs -name '*signing*'",
)


class Step(NamedTuple):
    kind: str
    action: str
    """A method of both sides."""
    arguments: tuple


def project(path):
    """Django's source with its tests and docs, and a small site that runs on that source."""
    repo = Repo(path)
    shutil.copytree(tools.source_distribution("django"), path, dirs_exist_ok=True)
    for name, contents in SITE.items():
        repo.write(name, contents)
    repo.git("config", "gc.auto", "0")  # It would pack in the background.
    repo.commit("Start")
    repo.git("gc", "--quiet")
    return repo


def plan(repo, tasks):
    """The steps of each task. They are the same in every run."""
    chance = random.Random(21)
    modules = repo.git("ls-files", "django/core/*.py", "django/db/*.py").splitlines()
    modules = [name for name in modules if repo.read(name)]
    return [
        _task_steps(repo, TASKS[number % len(TASKS)], number, modules, chance)
        for number in range(tasks)
    ]


def _task_steps(repo, task, number, modules, chance):
    commands = iter(_COMMANDS)

    def step(kind, label):
        name = chance.choice(task.files)
        match kind:
            case "read":
                name = chance.choice([name, chance.choice(modules)])
                first = chance.randint(1, max(1, repo.read(name).count("\n") - 100))
                return "read", (name, first, first + 99)
            case "search":
                word = chance.choice(re.findall(r"def (\w{6,})", repo.read(task.files[0])))
                return "search", (f"def {word}", chance.choice(["django/db", "django/core", "."]))
            case "edit":
                text = repo.read(name)
                starts = r"^(?:class|def) .*" if name.endswith(".py") else r"^[A-Z].{40,}"
                lines = [line for line in re.findall(starts, text, re.M) if text.count(line) == 1]
                line = chance.choice(lines)
                return "edit", (name, line, f"# Change {label}: {chance.getrandbits(96):x}\n{line}")
            case "write":
                rows = (f"    {row}: {chance.random()},\n" for row in range(80))
                return "write", (f"shop/prices_{number}.py", f"PRICES = {{\n{''.join(rows)}}}\n")
            case "command":
                return "run", (next(commands),)
            case "requests":
                orders = f"-X POST 'localhost:8000/order/{label}-[1-10]'"
                return "run", (REQUEST.format(f"--fail-early {orders} --next -f localhost:8000"),)
            case "tests":
                return "run", (task.tests,)

    kinds = [kind for kind, count in MIX.items() for _ in range(count)]
    chance.shuffle(kinds)
    steps = [Step(kind, *step(kind, f"{number}-{at}")) for at, kind in enumerate(kinds)]
    return [*steps, Step("commit", "run", (f"{_COMMIT}'Finish task {number}'",))]
