"""Node projects, with the package manager that each uses."""

import json
import shlex
from typing import Any

from hutch import Environment, Error, Result, function
from hutch.core.project_detection import node_manager

NAME_FILTERS = {
    "vitest": "--testNamePattern",
    "jest": "--testNamePattern",
    "mocha": "--grep",
    "playwright": "--grep",
    "ava": "--match",
    "bun": "--test-name-pattern",
}
# Watchers and prompts stay off when they believe that this is CI.
VARIABLES = {"CI": "1", "NO_COLOR": "1", "npm_config_update_notifier": "false"}


class Package:
    def __init__(self, env: Environment) -> None:
        self.env = env
        folder = env.inspect().config.folder or "."  # Where commands start.
        self.files = {entry.name for entry in env.list_files(folder)}
        if "package.json" not in self.files:
            raise Error("there is no package.json in the workspace")
        try:
            self.settings: dict[str, Any] = json.loads(env.read(f"{folder}/package.json"))
        except ValueError as error:
            raise Error(f"package.json is not valid JSON: {error}") from None
        self.manager, self.release, self.locked = node_manager(self.settings, self.files)

    def script(self, name: str) -> str:
        return str(self.settings.get("scripts", {}).get(name, ""))

    def command(self, *words: str) -> str:
        """A package manager that the image lacks is fetched through npm."""
        if self.manager == "npm":
            return shlex.join(["npm", *words])
        release = self.release
        if not release.startswith("yarn@1."):  # Later ones are published under another name.
            release = release.replace("yarn@", "@yarnpkg/cli-dist@")
        manager, line = shlex.quote(self.manager), shlex.join([self.manager, *words])
        fetched = f"npx --yes --package={shlex.quote(release)} {line}"
        return f"if command -v {manager} >/dev/null; then {line}; else {fetched}; fi"

    def run(self, command: str, explanation: str) -> Result:
        """Installs first if that is needed."""
        needs = self.settings.get("dependencies") or self.settings.get("devDependencies")
        installed = self.files & {"node_modules", ".pnp.cjs"}
        if needs and not installed and (result := install(self.env)).exit_code:
            return result
        return self.env.run(command, env=VARIABLES, explanation=explanation)

    def run_script(self, name: str, *words: str, explanation: str) -> Result:
        divider = ["--"] * bool(words and self.manager == "npm")
        return self.run(self.command("run", name, *divider, *words), explanation)


@function
def install(env: Environment) -> Result:
    """Install the dependencies with npm, pnpm, yarn or bun, as the lock file has them."""
    package = Package(env)
    if package.manager == "npm":
        words = ["ci"] if package.locked else ["install", "--no-package-lock"]
        words += ["--no-audit", "--no-fund"]
    else:
        words = ["install", *["--frozen-lockfile"] * package.locked]
    # The folder ignores itself, so that it stays off the branch whatever .gitignore says.
    ignore = "test ! -d node_modules || echo '*' > node_modules/.gitignore"
    return env.run(
        f"{package.command(*words)}; status=$?; {ignore}; exit $status",
        env=VARIABLES | {"YARN_ENABLE_IMMUTABLE_INSTALLS": str(package.locked).lower()},
        explanation="Install the Node dependencies",
    )


@function
def test(env: Environment, pattern: str = "", path: str = "") -> Result:
    """Run the `test` script, or the tests of a name or a path. Installs first if that is needed."""
    package, explanation = Package(env), "Run the tests"
    script, paths = package.script("test").split(), [path] * bool(path)
    if not script:
        raise Error("package.json has no `test` script", hint="Add one, or use `run`.")
    if not pattern:
        return package.run_script("test", *paths, explanation=explanation)
    if "--test" in script and script[0] == "node":
        # Node takes no options after the files, so this one goes to the front.
        words = ["node", shlex.quote(f"--test-name-pattern={pattern}"), *script[1:]]
        return package.run(" ".join([*words, *map(shlex.quote, paths)]), explanation)
    for runner, flag in NAME_FILTERS.items():
        if runner in script:
            wanted = f"*{pattern}*" if runner == "ava" else pattern
            return package.run_script("test", f"{flag}={wanted}", *paths, explanation=explanation)
    raise Error(
        f"cannot tell how `{' '.join(script)}` picks tests by name",
        hint="Leave the pattern out, or use `run`.",
    )


@function
def lint(env: Environment, fix: bool = False) -> Result:
    """Run the `lint` script. With `fix`, run `lint:fix`, or else pass --fix."""
    package, explanation = Package(env), "Run the linter"
    if fix and package.script("lint:fix"):
        return package.run_script("lint:fix", explanation=explanation)
    if not package.script("lint"):
        raise Error("package.json has no `lint` script", hint="Add one, or use `run`.")
    return package.run_script("lint", *["--fix"] * fix, explanation=explanation)
