import json

import json5
from hypothesis import given, settings
from hypothesis import strategies as st

from hutch.integrations.agents.json_editor import JsonDocument

COMMENTED = """\
// Mine
{
\t"url": "http://a/*b*/", // not a comment inside
\t/* two
\t   lines */
\t"list": [1, 2,],
\t"last": {} // stays here
}
"""

texts = st.text('ab/*"\\,{]é ', max_size=4)
values = st.recursive(
    st.none() | st.integers(-9, 9) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def test_a_new_member_follows_the_files_own_layout():
    document = JsonDocument(COMMENTED)

    document.put(["new"], {"a": 1})
    document.put(["list", 2], 3)

    assert '\t"last": {}, // stays here\n\t"new": {\n\t\t"a": 1\n\t}\n}' in document.text()
    assert '"list": [1, 2, 3,],' in document.text()
    document.delete(["new"])
    document.delete(["list", 2])
    assert document.text() == COMMENTED


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(texts, values, max_size=4), values, st.sampled_from([None, 2, "\t"]))
def test_adding_and_deleting_change_nothing_else(start, value, indent):
    text = json.dumps(start, indent=indent)
    document = JsonDocument(text)

    document.put(["added"], value)
    assert json.loads(document.text()) == start | {"added": value}
    document.delete(["added"])
    assert document.text() == text

    for key in list(start):
        document.delete([key])
        del start[key]
        assert json5.loads(document.text()) == start
