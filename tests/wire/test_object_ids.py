"""A worker's commit ids become arguments of git on the user's machine."""

import pytest

from hutch.core.environments import Base
from hutch.errors import Damaged
from hutch.wire.encoding import decode, encode
from hutch.wire.messages.git import Tips

COMMIT = "a" * 40


@pytest.mark.parametrize("base", [Base("main", "--output=x"), Base("main", COMMIT, "HEAD")])
def test_a_base_that_names_no_object_is_refused(base):
    with pytest.raises(Damaged, match=r"\$\.base\."):
        decode(encode(Tips(commit=COMMIT, record=COMMIT, base=base)), Tips)
