"""The pods of a StatefulSet, reached with the user's own `kubectl` and kubeconfig."""

import json
import time
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from hutch.client.runners import scripts
from hutch.client.runners.catalog import RunnerSettings
from hutch.client.runners.remote import LONG_JOB_SECONDS, RemoteRunner
from hutch.core.text import counted, one_line
from hutch.errors import InvalidInput, Unavailable

NAME = "hutch"
_LABELS = {"app.kubernetes.io/name": "hutch-worker"}
_SELECTOR = "--selector=app.kubernetes.io/name=hutch-worker"
_START_SECONDS = 600
_STARTING = ("ContainerCreating", "PodInitializing")
_LOG_TAIL_CHARACTERS = 300
_UNITS = {
    "m": Decimal("0.001"),
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def manifest(settings: RunnerSettings) -> dict[str, Any]:
    capabilities = [*scripts.CAPABILITIES, *scripts.APT_CAPABILITIES]
    steps = (
        f"rm -f {scripts.READY}",  # A pod keeps its /dev/shm when its container restarts.
        f"{scripts.SYSTEM_PACKAGES} || exit",
        scripts.container_main(),
    )
    container = {
        "name": "worker",
        "image": settings.base_image or scripts.DEFAULT_BASE_IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", "; ".join(steps)],
        "resources": {"requests": {"cpu": settings.cpus, "memory": settings.memory}},
        "securityContext": {
            "runAsUser": 0,
            "capabilities": {"drop": ["ALL"], "add": capabilities},
            "seccompProfile": {"type": "Unconfined"},
            "appArmorProfile": {"type": "Unconfined"},
        },
        "startupProbe": {
            "exec": {"command": ["test", "-e", scripts.READY]},
            "periodSeconds": 1,
            "failureThreshold": _START_SECONDS,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "state", "mountPath": scripts.ON_VOLUME}],
    }
    pod = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 60,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "containers": [container],
    }
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": settings.disk}},
        **({"storageClassName": settings.storage_class} if settings.storage_class else {}),
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": NAME, "labels": _LABELS},
        "spec": {
            "serviceName": NAME,
            "replicas": settings.workers,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": _LABELS},
            "template": {"metadata": {"labels": _LABELS}, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": "state"}, "spec": claim}],
        },
    }


class KubernetesRunner(RemoteRunner):
    saved_variables = ("AWS_PROFILE", "KUBECONFIG")

    def shell(self, worker: str, script: str) -> list[str]:
        return self._kubectl("exec", "--stdin", _pod(worker), "--", "sh", "-c", script)

    def current_settings(self) -> RunnerSettings | None:
        if not (stateful_set := self._get("statefulset", NAME, "--ignore-not-found")):
            return None
        if stateful_set["spec"]["selector"].get("matchLabels") != _LABELS:
            raise Unavailable(
                f"runner {self.name}: its StatefulSet {NAME!r} is not Hutch's",
                hint="Use another namespace.",
            )
        container = stateful_set["spec"]["template"]["spec"]["containers"][0]
        claim = stateful_set["spec"]["volumeClaimTemplates"][0]["spec"]
        requests = container["resources"].get("requests", {})
        return replace(
            self.settings,
            workers=max(1, stateful_set["spec"]["replicas"]),
            base_image=container["image"],
            cpus=requests.get("cpu", self.settings.cpus),
            memory=requests.get("memory", self.settings.memory),
            disk=claim["resources"]["requests"]["storage"],
            storage_class=claim.get("storageClassName"),
        )

    def restarts_from(self, before: RunnerSettings) -> bool:
        return _pod_settings(self.settings) != _pod_settings(before)

    def check_change(self, before: RunnerSettings) -> None:
        after = self.settings
        if _amount(after.disk) != _amount(before.disk):
            fixed = f"--disk is {before.disk}"
        elif after.storage_class != before.storage_class:
            fixed = f"--storage-class is {before.storage_class or 'the default'}"
        else:
            return
        raise InvalidInput(
            f"runner {self.name}: {fixed}, and Kubernetes does not let that change",
            hint="Leave the option out, or add a runner in another namespace.",
        )

    def failed_workers(self, workers: Sequence[str]) -> set[str]:
        if not self.current_settings():
            return set(workers)
        pods = {pod for pod, _, stuck in self._unready_pods(workers) if stuck}
        return {worker for worker in workers if _pod(worker) in pods}

    def provision(self) -> None:
        before = self.current_settings()
        if before and not self.restarts_from(before):
            # Applying would restart everybody's pods if another version of Hutch made them.
            scale = json.dumps({"spec": {"replicas": self.settings.workers}})
            self.run(self._kubectl("patch", "statefulset", NAME, "--type=merge", "-p", scale))
        else:
            apply = ("apply", "--server-side", "--force-conflicts", "--field-manager=hutch")
            self.run(
                self._kubectl(*apply, "-f-"), stdin=json.dumps(manifest(self.settings)).encode()
            )
        self._wait_for(self.settings.worker_names(), _START_SECONDS)

    def recover(self, worker: str) -> bool:
        """Kubernetes brings a pod back by itself; that is only waited for."""
        now = self.current_settings()
        if not now or worker not in now.worker_names():
            raise Unavailable(
                f"runner {self.name} has {counted(now.workers if now else 0, 'worker')} now, "
                f"and {_pod(worker)} is gone",
                hint=f"`hutch runner add {self.name}` takes the cluster's settings; "
                "with `--workers N` it scales.",
            )
        self._wait_for([worker], 4 * self.timeout)
        return True

    def remove(self) -> None:
        self.current_settings()  # Raises if the name is somebody else's.
        for what in (["statefulset", NAME], ["persistentvolumeclaims", _SELECTOR]):
            argv = self._kubectl("delete", *what, "--ignore-not-found", "--wait=false")
            self.run(argv, seconds=LONG_JOB_SECONDS)

    def connection_hint(self) -> str:
        return f"See what `{' '.join(self._kubectl('describe', 'statefulset', NAME))}` says."

    def _wait_for(self, workers: list[str], seconds: float) -> None:
        """A pod that is on its way gets `seconds`; one that is stuck gets less."""
        start = last_progress = time.monotonic()
        reported = set()
        while unready := self._unready_pods(workers):
            pod, state, stuck = max(unready, key=lambda each: each[2])
            now = time.monotonic()
            last_progress = last_progress if stuck else now
            if now - start > seconds or now - last_progress > 2 * self.timeout:
                raise Unavailable(
                    f"runner {self.name}: the pod {pod} {state}",
                    hint=f"Kubernetes keeps trying. `hutch runner add {self.name}` takes other "
                    "settings or waits again; `hutch runner remove --force` deletes it all.",
                )
            if (line := f"The pod {pod} {state}") not in reported:
                reported.add(line)
                self.progress(line)
            time.sleep(0.5)

    def _unready_pods(self, workers: Sequence[str]) -> list[tuple[str, str, bool]]:
        """For each pod that is not ready: its name, its state, and whether it seems stuck."""
        stateful_set = self._get("statefulset", NAME)
        wanted = stateful_set.get("status", {}).get("updateRevision")
        seen = (
            stateful_set.get("status", {}).get("observedGeneration")
            == stateful_set["metadata"]["generation"]
        )
        pods = {pod["metadata"]["name"]: pod for pod in self._get("pods", _SELECTOR)["items"]}
        states = {
            pod: _state(pods.get(pod), wanted if seen else None) for pod in map(_pod, workers)
        }
        return [(pod, *state) for pod, state in states.items() if state]

    def _get(self, *what: str) -> Any:
        return json.loads(self.run(self._kubectl("get", *what, "--output=json")) or "null")

    def _kubectl(self, *args: str) -> list[str]:
        context, _, namespace = self.name.removeprefix("kubernetes://").rpartition("/")
        return ["kubectl", f"--context={context}", f"--namespace={namespace}", *args]


def _pod(worker: str) -> str:
    return f"{NAME}-{worker.rpartition('#')[2]}"


def _pod_settings(settings: RunnerSettings) -> tuple[str, Decimal, Decimal]:
    image = settings.base_image or scripts.DEFAULT_BASE_IMAGE
    return image, _amount(settings.cpus), _amount(settings.memory)


def _amount(quantity: str) -> Decimal:
    """The cluster respells quantities: it gives back `0.5` as `500m`."""
    unit = next((unit for unit in _UNITS if quantity.endswith(unit)), "")
    return Decimal(quantity.removesuffix(unit)) * _UNITS.get(unit, 1)


def _state(pod: Any, revision: str | None) -> tuple[str, bool] | None:
    if pod is None:
        return (
            "is not there yet (a quota or the namespace's Pod Security level may forbid it)",
            True,
        )
    if "deletionTimestamp" in pod["metadata"]:  # However its container ends, that is no fault.
        return "is being replaced", False
    status = pod.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    if conditions.get("PodScheduled", {}).get("status") == "False":
        return (
            f"cannot be scheduled: {one_line(conditions['PodScheduled'].get('message', ''))}",
            True,
        )
    for container in status.get("containerStatuses", []):
        waiting = container["state"].get("waiting", {})
        ended = container["state"].get("terminated") or container["lastState"].get("terminated", {})
        if not container["ready"] and (ended or (waiting and waiting["reason"] not in _STARTING)):
            cause = ended or waiting
            message = cause.get("message", "")
            message = (
                message[-_LOG_TAIL_CHARACTERS:] if ended else message
            )  # A log, which ends with the cause.
            return f"fails ({cause.get('reason')}): {one_line(message)}", True
    if pod["metadata"]["labels"].get("controller-revision-hash") != revision:
        return "is being replaced", False
    return None if conditions.get("Ready", {}).get("status") == "True" else ("is starting", False)
