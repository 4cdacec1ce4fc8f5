"""`python -m tests.support` fills the cache. Given a tool's name, it prints that tool's folder."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.support import (
    docker_inside,
    dockerd,
    frameworks,
    images,
    installs,
    poolers,
    servers,
    service_images,
    tools,
)

if len(sys.argv) > 1:
    print(tools.tool(sys.argv[1]).parent)
    sys.exit()

queues = [
    [images.debian_tar, service_images.django, service_images.postgres],
    [frameworks.packages],
    [installs.dependencies, *(partial(tools.source_distribution, name) for name in tools.SOURCES)],
    [partial(tools.tool, name) for name in tools.NPM if name != "srt"],
    [partial(tools.tool, name) for name in tools.CONDA if name != "node"],
    [dockerd.recent_dockerd, docker_inside.testcontainers_package],
    [images.busybox_tar, images.postgres_tar, servers.sshd_files, poolers.pgbouncer_files],
]
with ThreadPoolExecutor(len(queues)) as threads:
    list(threads.map(lambda queue: [fetch() for fetch in queue], queues))
