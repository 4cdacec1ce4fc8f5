"""A compose project with PostgreSQL and Redis: one more environment, against one more `up`."""

import itertools

from benchmarks.harness import measure, ratio, repository, run_program, scratch
from tests.support import servers, service_images
from tests.support.cache import MACHINE_VARIABLES, run
from tests.support.tools import tool

# Projects usually ask every 5 or 10 s, which would only make Compose slower.
COMPOSE = """
services:
  db:
    image: {db}
    environment: {{POSTGRES_PASSWORD: dev, POSTGRES_DB: shop}}
    volumes: ["data:/var/lib/postgresql/data"]
    healthcheck: {{test: "pg_isready -h localhost -U postgres", interval: 1s, retries: 30}}
  cache:
    image: {cache}
    healthcheck: {{test: [CMD, redis-cli, ping], interval: 1s, retries: 30}}
volumes:
  data:
"""


def main():
    layouts = {"db": service_images.postgres(), "cache": service_images.redis()}
    with scratch() as folder, servers.docker() as docker, servers.registry() as registry:
        names = {
            name: service_images.push(layout, f"{registry}/{name}:1")
            for name, layout in layouts.items()
        }
        for name, layout in layouts.items():  # Docker has a network of its own.
            archive = folder / f"{name}.tar"
            run("skopeo", "copy", f"oci:{layout}:latest", f"docker-archive:{archive}:{names[name]}")
            docker.run("load", "--input", archive)
        repo = repository(folder / "repo", files=100)
        repo.write("compose.yaml", COMPOSE.format(**names))
        repo.configure('compose = "compose.yaml"')
        numbers, made = itertools.count(), []

        def compose(name, *words):
            variables = MACHINE_VARIABLES | docker.variables
            run(
                tool("docker-compose"), "--project-name", name, *words, cwd=repo.path, env=variables
            )

        def create():
            run_program("create", "--name", name := f"e{next(numbers)}", cwd=repo.path)
            made.append(lambda: run_program("delete", "--force", name, cwd=repo.path))

        def up():
            compose(name := f"p{next(numbers)}", "up", "--wait")
            made.append(lambda: compose(name, "down", "--volumes", "--timeout=0"))

        def clean_up():
            while made:
                made.pop()()
            repo.write("changed.txt", str(next(numbers)))
            repo.commit()

        cases = {"hutch create, after a new commit": create, "docker compose up --wait": up}
        ours, theirs = measure(cases, rounds=5, warmup=1, before=dict.fromkeys(cases, clean_up))
        clean_up()
    ratio(ours, theirs, at_most=0.5)
