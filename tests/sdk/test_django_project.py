"""A Django project runs from its own compose file, for an ordinary user and with a registry."""

from tests.support import eventually, service_images

COMPOSE = """\
services:
  db:
    image: ${REGISTRY}/shop/postgres:17
    environment:
      POSTGRES_DB: ${DB_NAME}
      POSTGRES_PASSWORD: ${DB_PASSWORD}
    ports: ["5432:5432"]
    volumes:
      - pgdata:/var/lib/postgresql/data
      - ./db/init.sql:/docker-entrypoint-initdb.d/init.sql:ro
    healthcheck:
      test: ["CMD-SHELL", "pg_isready -U postgres"]
      interval: 10s
  web:
    image: ${REGISTRY}/shop/django:5
    command: sh -c "python3 manage.py migrate && exec python3 manage.py runserver 0.0.0.0:8000"
    working_dir: /code
    env_file: .env
    environment:
      DB_HOST: db
    ports: ["8000:8000"]
    volumes:
      - .:/code
      - media:/media
    depends_on:
      db:
        condition: service_healthy
volumes:
  pgdata:
  media:
"""
MANAGE = """\
import os, sys
from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
execute_from_command_line(sys.argv)
"""
SETTINGS = """\
import os

env = dict(line.strip().split("=") for line in open(".env")) | dict(os.environ)
SECRET_KEY, DEBUG, ALLOWED_HOSTS, ROOT_URLCONF = "dev", True, ["*"], "shop.urls"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "USER": "postgres"}}
DATABASES["default"] |= {key: env[f"DB_{key}"] for key in ("NAME", "HOST", "PORT", "PASSWORD")}
"""
URLS = """\
import os
from django.contrib.auth.models import Group
from django.db import connection
from django.http import HttpResponse
from django.urls import path

def add(request, name):
    Group.objects.create(name=name)
    open(f"/media/{name}.png", "w").close()
    return HttpResponse()

def index(request):
    (motto,) = connection.cursor().execute("table motto").fetchone()
    groups = sorted(Group.objects.values_list("name", flat=True))
    return HttpResponse(" ".join(["Hello", motto, *groups, *sorted(os.listdir("/media"))]))

urlpatterns = [path("", index), path("add/<name>", add)]
"""


def test_a_django_project_runs_and_a_fork_keeps_its_volumes(ordinary_user, registry):
    service_images.push(service_images.postgres(), f"{registry}/shop/postgres:17")
    service_images.push(service_images.django(), f"{registry}/shop/django:5")
    repo = ordinary_user.repo("shop")
    variables = "DB_NAME=shop\nDB_PASSWORD=dev\nDB_HOST=localhost\nDB_PORT=5432\n"
    for name, contents in {
        "compose.yaml": COMPOSE,
        ".env": f"REGISTRY={registry}\n{variables}",
        "db/init.sql": "create table motto as select 'shop';\n",
        "manage.py": MANAGE,
        "shop/settings.py": SETTINGS,
        "shop/urls.py": URLS,
    }.items():
        repo.write(name, contents)
    repo.configure(f'image = "{registry}/shop/django:5"\ncompose = "compose.yaml"')

    def run(env, script):
        return repo.cli("exec", env, "-c", script, check=False).stdout.strip()

    repo.cli("create", "--name", "shop")
    try:
        # The agent's own Django finds the database at the committed localhost:5432.
        assert "[X] 0001_initial" in run("shop", "python3 manage.py showmigrations auth")
        add = "curl -s localhost:8000/add/{}; curl -s web:8000"
        assert run("shop", add.format("early")) == "Hello shop early early.png"

        repo.cli("fork", "shop", "--name", "copy")
        assert run("shop", add.format("late")) == "Hello shop early late early.png late.png"
        assert run("copy", "curl -s localhost:8000") == "Hello shop early early.png"

        run("copy", "sed -i s/Hello/Welcome/ shop/urls.py")
        eventually(lambda: run("copy", "curl -s localhost:8000").startswith("Welcome"), pause=0.5)
        assert repo.cli("diff", "shop").stdout == ""
    finally:
        for name in ("shop", "copy"):
            repo.cli("delete", "--force", name, check=False)
