"""Images: a first pull against Docker's, and creation once the image and the set-up are cached."""

import itertools
import json
import os
from pathlib import Path

import hutch
from benchmarks.harness import measure, ratio, repository, run_program, scratch, size
from hutch.core.config import Config
from tests.support import images, servers
from tests.support.cache import program
from tests.support.homes import remove_folder
from tests.support.oci_layouts import Layout


def main():
    rootfs = size(images.debian_tar, images.busybox_tar)()
    with scratch() as folder:
        creation(repository(folder / "repo", files=size(10_000, 100)), rootfs)
    first_pull(rootfs)


def creation(repo, rootfs):
    cached = Config(image=f"rootfs:{rootfs}", setup=("echo done >/set-up",))
    numbers = itertools.count()

    def commit():
        repo.write("changed.txt", str(next(numbers)))
        repo.commit()

    with hutch.open(repo.path) as project:
        image, host = measure(
            {
                "create, image and set-up cached": lambda: project.create(config=cached),
                "create, host image": lambda: project.create(config=Config()),
            },
            rounds=20,
        )
        (newer,) = measure(
            {"create after one new commit": lambda: project.create(config=cached)},
            rounds=5,
            before={"create after one new commit": commit},
        )
    (checkout,) = measure(
        {"git worktree add": lambda: repo.git("worktree", "add", f"../{next(numbers)}")},
        rounds=1,
        warmup=0,
    )
    ratio(image, host, at_most=1.1)
    ratio(newer, checkout, under=0.25)


def first_pull(rootfs):
    with scratch() as folder, servers.docker() as docker:
        # Docker has a network of its own, so one store of images is served in both.
        storage = {"filesystem": {"rootdirectory": str(folder / "images")}}
        with servers.registry(storage=storage) as address:
            settings = {"version": "0.1", "http": {"addr": address}, "storage": storage}
            (folder / "registry.yml").write_text(json.dumps(settings))
            docker.host.start(program("docker-registry"), "serve", folder / "registry.yml")
            layout = Layout(folder / "layout")
            layout.tag(layout.image(rootfs.read_bytes()))
            name = layout.push(f"{address}/debian:12")
            docker.host.wait_for(lambda: docker.host.run("curl", f"http://{address}/v2/"))
            repo = repository(folder / "repo", files=1)

            def empty_store():
                run_program("worker", "stop")
                remove_folder(Path(os.environ["HUTCH_HOME"]))
                run_program("list", cwd=repo.path)

            ours, theirs = measure(
                {
                    "hutch image pull": lambda: run_program("image", "pull", name, cwd=repo.path),
                    "docker pull": lambda: docker.run("pull", name),
                },
                rounds=2,
                warmup=0,
                before={
                    "hutch image pull": empty_store,
                    "docker pull": lambda: docker.run("image", "prune", "--all", "--force"),
                },
            )
    ratio(ours, theirs, at_most=1.25)
