"""Finding an agent's program on the user's side, and sending it to the worker."""

import os
import platform
import shutil
import subprocess
import sys
from difflib import get_close_matches
from pathlib import Path

from hutch.agent.profiles import PROFILES, Profile
from hutch.agent.programs import npm
from hutch.agent.programs.bundle import START, Bundle, machine_of
from hutch.errors import NotFound, Unavailable
from hutch.sdk.environment import Environment, connection_of
from hutch.wire.messages.runs import TOOLS, PlaceProgram, StoreProgram
from hutch.wire.messages.worker import GetStatus


def install_program(env: Environment, profile: Profile) -> str:
    """Returns the command that starts it inside. One that the environment has is used as it is."""
    if not profile.package and _is_inside(env, profile.name):
        return profile.name
    return _place(env, _Finder(env, profile).bundle(), profile.name)


def lend_program(env: Environment, name: str) -> str | None:
    """The command that starts this machine's program inside. None if none would run there."""
    found = shutil.which(name) if sys.platform == "linux" else None
    machine = connection_of(env).worker.call(GetStatus()).architecture
    # `ldd` may run it, so it must not be one that the present folder happens to hold.
    if not (found and os.path.isabs(found) and machine_of(Path(found)) == machine):
        return None
    bundle = Bundle()
    bundle.files[f"bin/{name}"] = Path(found)
    bundle.start_with(f"bin/{name}", libraries=True)
    return _place(env, bundle, name)


def _place(env: Environment, bundle: Bundle, name: str) -> str:
    connection = connection_of(env)
    request = connection.request(PlaceProgram, digest=bundle.digest)
    if not connection.call(request):
        env.project.progress(f"Bringing {name} to the runner")
        with connection.worker.open(StoreProgram(digest=request.digest)) as call:
            with call.writer() as sink:
                bundle.write(sink)
            call.end()
            call.result()
        if not connection.call(request):
            raise Unavailable(f"the worker did not keep {name}", hint="Try again.")
    return f"{TOOLS}/{request.digest}/{START}"


def _is_inside(env: Environment, program: str) -> bool:
    command = ["sh", "-c", 'p=$(command -v -- "$0") && test -x "$p"', program]
    return env.run(command, explanation=f"Look for {program}").exit_code == 0


class _Finder:
    def __init__(self, env: Environment, profile: Profile) -> None:
        self._project = env.project
        self._profile = profile
        self._machine = connection_of(env).worker.call(GetStatus()).architecture
        self._same_platform = sys.platform == "linux" and platform.machine() == self._machine

    def bundle(self) -> Bundle:
        bundle = self._program()
        bundle.files |= self._profile.files
        if self._profile.needs_bash and self._same_platform and (bash := shutil.which("bash")):
            bundle.add_bash(Path(bash))
        return bundle

    def _program(self) -> Bundle:
        """The user's own copy if it runs there, else the vendor's build from npm."""
        profile = self._profile
        found = shutil.which(os.path.expanduser(profile.name))
        if found and (bundle := self._installed(Path(found).resolve())):
            return bundle
        if profile.package:
            cache = self._project.home / "agents"
            package = npm.fetch(profile.package, self._machine, cache, self._project.progress)
            if bundle := self._from_package(package):
                return bundle
        if found or profile.package:
            raise Unavailable(
                f"there is no build of {profile.name} for Linux on {self._machine} here",
                hint="Install it in the image, and give its path there to --agent.",
            )
        near = get_close_matches(profile.name, list(PROFILES.keys() - {profile.name}), n=1)
        raise NotFound(
            f"there is no program {profile.name!r}",
            hint=f"Did you mean {near[0]}?" if near else "Install it, or add it to the image.",
        )

    def _installed(self, file: Path) -> Bundle | None:
        profile = self._profile
        package = npm.containing_package(file)
        if package and profile.package and npm.manifest(package).get("name") == profile.package:
            return self._from_package(package)
        if profile.package and profile.name not in str(file):
            return None  # A version manager's shim.
        if machine_of(file):
            return self._native(file)
        with open(file, "rb") as script:
            first_line = script.readline(256)
        if package and b"node" in first_line:
            return self._for_node(package, file)
        if profile.package or not first_line.startswith(b"#!"):
            return None
        bundle = Bundle()
        bundle.files[f"bin/{file.name}"] = file
        bundle.start_with(f"bin/{file.name}", libraries=False)
        return bundle

    def _from_package(self, package: Path) -> Bundle | None:
        profile = self._profile
        if not profile.binary:
            script = npm.manifest(package).get("bin", {}).get(profile.name)
            return self._for_node(package, package / script) if script else None
        name, _, path = profile.binary.format(cpu=npm.CPUS.get(self._machine)).partition(":")
        holder = npm.dependency(package, name)
        file = next(holder.glob(path), None) if holder else None
        return self._native(file) if file else None

    def _native(self, file: Path) -> Bundle | None:
        if machine_of(file) != self._machine:
            return None
        bundle = Bundle()
        if (file.parent.parent / "codex-package.json").exists():  # Its helpers are beside it.
            bundle.add_folder("program", file.parent.parent, without=("voice",))
        name = f"program/bin/{file.name}"
        bundle.files[name] = file
        bundle.start_with(name, libraries=self._same_platform)
        return bundle

    def _for_node(self, package: Path, file: Path) -> Bundle:
        bundle = Bundle()
        npm.add_package(bundle, "program", package)
        script = f"program/{file.relative_to(package)}"
        if self._same_platform and (node := _users_node()):
            bundle.files["bin/node"] = node
            bundle.start_with("bin/node", script, libraries=True)
        else:
            bundle.start_with_interpreter("node", script)
        return bundle


def _users_node() -> Path | None:
    """Asked of Node itself, since what is on PATH may be a version manager's shim."""
    if not (node := shutil.which("node")):
        return None
    done = subprocess.run(
        [node, "--print", "process.execPath"], stdin=subprocess.DEVNULL, capture_output=True
    )
    return None if done.returncode else Path(os.fsdecode(done.stdout.strip()))
