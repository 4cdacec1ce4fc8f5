from contextlib import suppress

import pytest

from hutch.client.runners.catalog import RunnerCatalog, RunnerSettings
from hutch.client.runners.scripts import READY
from tests.client.runners.conformance import Conformance
from tests.support import eventually, runners
from tests.support.homes import scratch_home
from tests.support.kubernetes import BASE_IMAGE

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.xdist_group("kubernetes")]


@pytest.fixture(scope="module")
def place():
    with runners.cluster(workers=2) as place:
        yield place


class TestKubernetes(Conformance):
    def test_new_environments_spread_and_hold_the_workers(self, place, project, configure, cli):
        configure()

        workers = {project.create().runner for _ in range(4)}
        smaller = cli("runner", "add", place.runner, "--workers=1", check=False)

        assert workers == {f"{place.runner}#0", f"{place.runner}#1"}
        assert smaller.returncode == 1
        assert "#1 would go, and holds" in smaller.stderr

    def test_a_colleague_joins_and_changes_nothing(self, place, env, cli):
        env.start("sleep 600", name="nap")

        with scratch_home() as other:
            variables = {"HUTCH_HOME": str(other)}
            cli("runner", "add", place.runner, env=variables)
            assert cli("runner", "list", "--json", env=variables).json()[-1]["reachable"] == 2
            assert cli("exec", env.id, "--", "echo", "hi", env=variables).stdout == "hi\n"
            changed = cli("runner", "add", place.runner, "--cpus=1", env=variables, check=False)

        assert "would restart, and processes are running" in changed.stderr
        assert [each.status for each in env.processes()] == ["running"]
        env.stop()

    def test_settings_are_compared_by_what_they_mean(self, place, env, cli):
        env.start("sleep 600")

        cli("runner", "add", place.runner, "--cpus=0.1", "--memory=0.25Gi", "--disk=20480Mi")
        larger = cli("runner", "add", place.runner, "--disk=30Gi", check=False)

        assert "--disk is 20Gi, and Kubernetes does not let that change" in larger.stderr
        assert [each.status for each in env.processes()] == ["running"]
        env.stop()

    def test_a_worker_that_a_colleague_took_away_is_not_waited_for(self, place, cli):
        with scratch_home() as other:
            RunnerCatalog(other).save(RunnerSettings(name=place.runner, workers=3))
            variables = {"HUTCH_HOME": str(other)}

            checked = cli("runner", "check", f"{place.runner}#2", env=variables, check=False)

        assert "has 2 workers now, and hutch-2 is gone" in checked.stdout
        assert f"`hutch runner add {place.runner}`" in checked.stderr

    def test_a_deleted_pod_comes_back_with_its_environments(self, place, env):
        env.run("echo kept >/kept")
        pod = f"hutch-{env.runner[-1]}"

        place.server.kubectl("--namespace=agents", "delete", "pod", pod)

        assert env.run("cat /kept").stdout == "kept\n"

    def test_a_restarted_container_is_not_ready_before_it_has_installed(self, place, env):
        pod = ("--namespace=agents", "exec", f"hutch-{env.runner[-1]}", "--", "sh", "-c")
        # Files in /dev/shm outlive the container, so this one tells the old mark from a new one.
        place.server.kubectl(*pod, f"echo old >{READY}; touch /dev/shm/kept; kill 1")

        def is_marked_anew():
            with suppress(Exception):
                return place.server.kubectl(*pod, f"cat /dev/shm/kept {READY}") == ""

        assert eventually(is_marked_anew)
        assert env.run("echo back").stdout == "back\n"

    def test_a_pod_that_cannot_be_scheduled_says_why(self, place, cli):
        place.server.add_namespace("crowded", volumes=1)
        runner = "kubernetes://test/crowded"

        added = cli(
            *("runner", "add", runner, "--cpus=4000", f"--base-image={BASE_IMAGE}"),
            env={"HUTCH_RUNNER_SECONDS": "4"},
            check=False,
        )

        assert added.returncode == 1
        assert "hutch: runner kubernetes://test/crowded: the pod hutch-0 cannot be" in added.stderr
        assert runner not in cli("runner", "list").stdout
        assert "#0 is down" in cli("runner", "remove", runner, check=False).stderr
        cli("runner", "remove", runner, "--force")
        assert place.server.kubectl("--namespace=crowded", "get", "statefulsets") == ""

    def test_a_namespace_without_the_role_is_refused(self, cli):
        added = cli("runner", "add", "kubernetes://test/default", check=False)

        assert added.returncode == 1
        assert "forbidden" in added.stderr

    def test_scaling(self, place, cli):
        def workers():
            listed = cli("runner", "list", "--json").json()
            return next((e["reachable"], e["workers"]) for e in listed if e["name"] == place.runner)

        held = cli("runner", "list", "--json").json()[-1]["environments"]

        cli("runner", "add", place.runner, "--workers=1", "--force")
        assert workers() == (1, 1)
        cli("runner", "add", place.runner, "--workers=2")
        assert workers() == (2, 2)
        assert cli("runner", "list", "--json").json()[-1]["environments"] == held
