"""`Project` and `Environment` have no public name that the manual does not show."""

import re
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/python.md"


def test_every_public_name_is_in_the_manual(project, env):
    shown = set(re.findall(r"`(\w+)`", MANUAL.read_text()))

    for each in (project, env):
        assert {name for name in dir(each) if not name.startswith("_")} - shown == set()
