"""Timing cases in turn, and comparing their ratios with targets."""

import math
import operator
import os
import random
import statistics
import time
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from hutch.sdk.daemons import daemon_status
from tests.support.commands import HUTCH, run_command
from tests.support.homes import scratch_home
from tests.support.repos import Repo

SMALL = False
verdicts = []

_RELATIONS = {"at_most": operator.le, "under": operator.lt, "at_least": operator.ge}


def size(full, small):
    """`small` when the run is only to see that a benchmark works."""
    return small if SMALL else full


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: list[float]

    @property
    def median(self):
        return statistics.median(self.seconds)

    @property
    def p95(self):
        return sorted(self.seconds)[math.ceil(0.95 * len(self.seconds)) - 1]


def measure(cases, *, rounds=30, warmup=2, before=None):
    """Time each of `{name: function}` in turn, so that all get the same noise.

    `before[name]()` runs untimed before each call. Prints and returns a `Timing` for each case.
    """
    rounds, warmup = size(rounds, min(rounds, 2)), size(warmup, min(warmup, 1))
    samples = {name: [] for name in cases}
    order = random.Random(0)  # Each case leaves work behind, so none may always follow another.
    for number in range(-warmup, rounds):
        for name in order.sample(list(cases), len(cases)):
            if before and name in before:
                before[name]()
            start = time.perf_counter()
            cases[name]()
            if number >= 0:
                samples[name].append(time.perf_counter() - start)
    return [show(Timing(name, seconds)) for name, seconds in samples.items()]


def pause():
    """A model takes seconds between calls. This is long enough for background work to finish."""
    time.sleep(0.08)


def measure_with_pauses(cases, **options):
    return measure(cases, before=dict.fromkeys(cases, pause), **options)


def show(timing):
    figures = f"median {timing.median * 1000:9.1f} ms   p95 {timing.p95 * 1000:9.1f} ms"
    print(f"{timing.name:<56} {figures}   n={len(timing.seconds)}", flush=True)
    return timing


def ratio(ours, baseline, **target):
    """Report the ratio of two medians. A target is `at_most=`, `under=` or `at_least=`."""
    return figure(f"{ours.name} / {baseline.name}", ours.median / baseline.median, "x", **target)


def figure(title, value, unit="", **target):
    """Report any other measurement, with a target as for `ratio`."""
    line = f"  {title}: {value:,.{3 if abs(value) < 1 else 2}f} {unit}".rstrip()
    for relation, limit in target.items():
        met = _RELATIONS[relation](value, limit)
        verdicts.append((title, met))
        line += f"   target {relation.replace('_', ' ')} {limit:g}: {'met' if met else 'MISSED'}"
    print(line, flush=True)
    return value


def run_program(*args, **options):
    """`hutch` as a person at a terminal starts it, and so with no fork server."""
    return run_command([HUTCH, *args], env={"HUTCH_FORK_SERVER": "0"}, **options)


def worker_pid():
    return daemon_status().worker.pid


@contextmanager
def scratch():
    """A folder to work in, with HUTCH_HOME pointing at an empty state folder within it."""
    with scratch_home() as home:
        variables = {
            "HUTCH_HOME": str(home),
            "XDG_CONFIG_HOME": str(home.with_name("config")),
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        with patch.dict(os.environ, variables):
            yield home.parent


def repository(path, files, *, checkout=True):
    """A `Repo` with one commit of distinct small files, such as `d000/d01/f000123.txt`."""
    repo = Repo(path)
    lines = ["commit refs/heads/main", "committer Test <test@example.com> 0 +0000", "data 0"]
    for number in range(files):
        text = f"line of file {number}\n" * 20
        name = f"d{number // 2000:03}/d{number // 100 % 20:02}/f{number:06}.txt"
        lines += [f"M 100644 inline {name}", f"data {len(text)}", text]
    repo.git("fast-import", "--quiet", input="\n".join(lines) + "\n")
    if checkout:
        repo.git("-c", "checkout.workers=0", "reset", "--quiet", "--hard")
    return repo
