"""The same files, features and registry, given to Hutch and to the reference CLI."""

import json
import shlex
from functools import partial

import pytest

from hutch.sdk.images import pull_image
from tests.support import servers
from tests.support.devcontainers import describe, feature_files, reference_cli, write_feature
from tests.support.registries import serving

HOOKS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
# The CLI asks Docker for containers and images, and then turns to the registry.
NO_DOCKER = "#!/bin/sh\ncase $1 in ps) ;; -v|version) echo 28.0.0 ;; *) exit 1 ;; esac\n"


@pytest.mark.slow
def test_the_merge_and_the_order_are_the_references(repo, project, layout, busybox, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "docker").write_text(NO_DOCKER)
    (work / "docker").chmod(0o755)
    with servers.registry() as address, serving(lambda request: (502, {}, b"")) as proxy:
        cli = partial(reference_cli, work, f"http://{proxy}")
        registry = address.replace("127.0.0.1", "localhost")
        namespace = "devcontainers-extra/features"
        at = f"{registry}/{namespace}"

        def publish(**manifests):
            for id, manifest in manifests.items():
                (folder := work / "src" / id).mkdir(parents=True, exist_ok=True)
                version = manifest.get("version", "1.0.0")
                script = f'echo {version} "$LEVEL" >>/{id}'
                for name, text in feature_files(id, script, **manifest).items():
                    (folder / name).write_text(text)
            cli("features", "publish", "src", "--registry", registry, "--namespace", namespace)

        level = {"level": {"type": "string", "default": "low"}}
        publish(
            base={"options": level, "entrypoint": "echo base", "onCreateCommand": "echo 1"},
            alpha={"installsAfter": [f"{at}/zeta"], "postStartCommand": ["echo", "a b"]},
            beta={"dependsOn": {f"{at}/base:1": {"level": "high"}}, "postCreateCommand": "echo 2"},
            gamma={"dependsOn": {f"{at}/base:1": {}}, "updateContentCommand": "echo 3"},
            zeta={"entrypoint": "echo zeta", "mounts": [{"type": "volume", "target": "/v"}]},
            omega={},
        )
        label = [
            {"remoteUser": "root", "userEnvProbe": "none", "onCreateCommand": "echo 4"},
            {"remoteUser": "nobody", "containerEnv": {"A": "1", "B": "1"}, "forwardPorts": [81]},
            {"remoteEnv": {"C": "1"}, "postAttachCommand": "echo 5", "userEnvProbe": "loginShell"},
        ]
        layout.tag(layout.image(busybox, Labels={"devcontainer.metadata": json.dumps(label)}))
        write_feature(repo, "own", installsAfter=[f"{at}/alpha"], postCreateCommand="echo 6")
        names = [f"{at}/{it}" for it in ("gamma:1", "alpha", "beta:", "zeta:1.0.0")]
        names.append(f"{registry}/devcontainers-contrib/features/omega:1.0")
        describe(
            repo,
            image=layout.push(f"{registry}/team/image:latest", "--format=v2s2"),
            features={"./own": {}} | {name: {} for name in names},
            overrideFeatureInstallOrder=[f"{at}/zeta", f"{at}/gamma"],
            containerEnv={"B": "2"},
            forwardPorts=["localhost:81", 82],
            onCreateCommand="echo 7",
            postCreateCommand=["echo", "8 9"],
            postStartCommand="echo ${localWorkspaceFolderBasename}",
        )
        workspace = "--workspace-folder", repo.path, "--docker-path", work / "docker"
        theirs = json.loads(
            cli(
                "read-configuration",
                *workspace,
                "--include-merged-configuration",
                "--include-features-configuration",
            )
        )
        cli("upgrade", *workspace)  # It writes the lock file.
        publish(base={"options": level, "version": "1.1.0"})

        env = project.create()

        (repo.path / ".devcontainer/devcontainer-lock.json").unlink()
        pull_image(project, None, None)

    # From here on there is no registry.
    config, merged = env.inspect().config, theirs["mergedConfiguration"]
    order = [each["features"][0]["id"] for each in theirs["featuresConfiguration"]["featureSets"]]
    assert env.read("/installed").split() == order and len(order) == 8
    assert env.read("/base") == "1.0.0 low\n1.0.0 high\n"

    def scripts(*keys):
        commands = (each for key in keys for each in merged[f"{key}s"])
        return [each if isinstance(each, str) else shlex.join(each) for each in commands]

    assert list(config.install) == scripts(*HOOKS)
    start = [each.script for each in config.container.start]
    assert start == scripts("entrypoint", "postStartCommand", "postAttachCommand")
    assert config.env == merged["containerEnv"] | merged["remoteEnv"]
    assert (config.user, config.container.probe) == (merged["remoteUser"], merged["userEnvProbe"])
    assert list(config.ports) == merged["forwardPorts"]
    assert list(config.container.folders) == [each["target"] for each in merged["mounts"]]
    assert project.create(fresh=True).read("/base") == "1.1.0 low\n1.1.0 high\n"
    assert env.replay(fresh=True).first_difference is None
