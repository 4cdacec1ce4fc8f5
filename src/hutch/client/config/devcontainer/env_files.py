"""The files of variables that `runArgs` names with `--env-file`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from hutch.client.config.compose.inputs import Inputs, with_references
from hutch.client.config.compose.nodes import Place, Text
from hutch.client.config.compose.result import Composition
from hutch.core.config import Files
from hutch.core.variables import escaped


def read_env_files(paths: Sequence[Path], root: Path, bounds: Files) -> Composition:
    """As for a compose file, one of the user's own needs trust, and its credentials are secrets.

    Unlike Compose, `docker run` takes each value as it is written, with its quotes and `$`.
    """
    inputs, result = Inputs(root, bounds), Composition(main={"env": {}}, files=list(paths))
    for path in paths:
        name = inputs.name_of(path)
        if not path.is_file():
            result.unsupported.append(f"runArgs --env-file (there is no {name})")
            continue
        for variable, value in inputs.env_file(path, None, {}, raw=True).items():
            text = inputs.use(value, Text("", Place(name, 1)))
            result.main["env"][variable] = with_references(escaped(text))
    used = re.findall(r"\$\{(\w+)\}", json.dumps(result.main))
    result.secrets = inputs.secrets_named(set(used))
    result.reads = sorted(
        f"runArgs: reads your own file {inputs.name_of(each)}" for each in inputs.private_files
    )
    return result
