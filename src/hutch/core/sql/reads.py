"""Whether recorded SQL surely changed nothing, whatever the database allowed."""

from hutch.core.config import Database
from hutch.core.sql.lexer import Token, statements
from hutch.core.sql.policy import refusal

_SELECT_ONLY = Database(url="")
_KEYWORDS = """all and any array as between by case cast copy distinct else except exists explain
filter from group having in intersect join lateral like limit not offset on or over row select some
stdout then union using values when where with"""
_PURE_FUNCTIONS = """abs age array_agg array_length array_to_string avg bool_and bool_or ceil char
char_length coalesce col_description concat concat_ws count current_database current_schema
current_schemas current_setting date date_part date_trunc decimal dense_rank extract floor format
format_type generate_series greatest json_agg json_build_object jsonb_agg jsonb_build_object lag
lead least left length lower max md5 min now nullif numeric obj_description position quote_ident
random rank regexp_replace replace right round row_number row_to_json set_config split_part
string_agg substr substring sum timestamp to_char to_json to_jsonb to_regclass to_regtype
to_timestamp trim unnest upper varchar version"""
_HARMLESS = frozenset(f"{_KEYWORDS} {_PURE_FUNCTIONS}".split())


def is_surely_a_read(sql: str) -> bool:
    """It passes as `select`, and calls only built-in functions that are known not to write."""
    if refusal(sql, _SELECT_ONLY):
        return False
    return not any(_may_write(each.tokens) for each in statements(sql))


def _may_write(tokens: list[Token]) -> bool:
    marks = ["", "", *(token.normalized for token in tokens), ""]
    if marks[2] == "execute":  # It does not say what it runs.
        return True
    for at, token in enumerate(tokens):
        if token.kind in ("word", "quoted") and marks[at + 3] == "(":
            is_built_in = marks[at + 1] != "." or marks[at] == "pg_catalog"
            # The rules let only harmless functions with this prefix pass.
            if not (is_built_in and (token.value in _HARMLESS or token.value.startswith("pg_"))):
                return True
    return False
