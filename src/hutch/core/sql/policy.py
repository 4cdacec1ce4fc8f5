"""Whether a piece of SQL stays within a database's allowed operations and tables."""

import re
from collections import Counter
from itertools import pairwise

from hutch.core.config import Database
from hutch.core.sql import builtins
from hutch.core.sql.lexer import Statement, Token, UnsupportedSql, statements
from hutch.core.sql.privileges import Privileges, Relation, required_privileges
from hutch.core.sql.simplify import simplified
from hutch.errors import Refused

_NAME = r"""(?:[a-z_][a-z0-9_]*|"[\w$ .-]+")"""
_TABLE = rf"{_NAME}(?: \. {_NAME})?"
_LIST = r"\( [^()]* \)"
_OPTIONS = r"(?: (?:[a-z_]+|'1'|1|[(),*]))*"

# Statements that touch no table. The parser knows few of them.
_SESSION_STATEMENTS = re.compile(
    rf"""(?:begin|start|commit|end|rollback|abort|savepoint|release|show|deallocate|discard|close
          |fetch|move|unlisten|set\ (?:session\ characteristics\ as\ )?transaction
          |set\ constraints)(?!\ prepared)(?:\ (?:{_NAME}|[-1,.*]))*
      | set\ transaction\ snapshot\ '1'
      | execute\ {_NAME}(?:\ \((?:\ (?:'1'|[-1,]|::|null|true|false))*\ \))?""",
    re.VERBOSE,
)
# Statements that hold another one, which is the one that is checked.
_WRAPPERS = re.compile(
    rf"""explain(?:\ \((?:\ (?!select|values|table|with)[a-z_1,']+)+\ \)|\ analy[sz]e|\ verbose)*[ ]
      | prepare\ {_NAME}(?:\ \((?:\ (?:{_NAME}|[1,.\[\]]))+\ \))?\ as[ ]
      | declare\ {_NAME}(?:\ (?:binary|a?(?:in)?sensitive|no|scroll))*\ cursor
        (?:\ with(?:out)?\ hold)?\ for[ ]""",
    re.VERBOSE,
)
# They run no function. Some must come first in a transaction, or work in one that has failed.
_UNGUARDED = re.compile(
    r"""(?:begin|start|commit|end|rollback|abort|release|show|deallocate|discard|close|unlisten
          |reset|set|(?:create(?:\ unique)?|drop)\ index\ concurrently)(?:\ |$)""",
    re.VERBOSE,
)
# pg_dump sends these. The first only restricts the session, and the second shows no login.
_KNOWN_STATEMENTS = [
    statement.tokens
    for statement in statements(
        """SELECT set_config(name, 'view, foreign-table', false) FROM pg_settings
             WHERE name = 'restrict_nonsystem_relation_kind';
           SELECT set_config(name, 'foreign-table', false) FROM pg_settings
             WHERE name = 'restrict_nonsystem_relation_kind';
           SELECT count(*) FROM pg_subscription
             WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())"""
    )
]
_SHARE_LOCK = re.compile(
    rf"lock(?: table)? ({_TABLE}(?: , {_TABLE})*) in access share mode(?: nowait)?"
)
_COPY_EQUIVALENTS = {
    rf"copy ({_TABLE})(?: {_LIST})? from stdin{_OPTIONS}": "insert into {} default values",
    rf"copy ({_TABLE})(?: {_LIST})? to stdout{_OPTIONS}": "select * from {}",
    r"copy \( (.*) \) to stdout(?: (?:[a-z_]+|'1'|,))*(?: \((?: (?:[a-z_]+|'1'|[1,*]))* \))?": "{}",
}
# A function could run such a text again with `standard_conforming_strings` off, as other SQL.
_ESCAPED_QUOTE = re.compile(r"(?<!\\)(?:\\\\)*\\'")
_DDL_BEFORE_TABLE = ("create", "alter", "drop", "truncate", "temp", "temporary", "unlogged")


def refusal(sql: str, rules: Database) -> str | None:
    """Why the text may not be sent, or None if all its statements may."""
    try:
        check(sql, rules)
    except Refused as error:
        return error.message
    return None


def check(sql: str, rules: Database) -> list[Statement]:
    """Raises `Refused`, or returns the statements."""
    found = statements(sql)
    try:
        for each in found:
            _check_statement(each.tokens, rules)
    except RecursionError:
        raise UnsupportedSql("it is nested too deeply") from None
    if is_read_only(rules) and any(map(held_query_start, found)) and _ESCAPED_QUOTE.search(sql):
        raise Refused(
            "a query with a cursor WITH HOLD cannot have a backslash before a quote. "
            "Send that value as a parameter"
        )
    return found


def needs_guard(statement: Statement) -> bool:
    return not _UNGUARDED.match(_normalized_text(statement.tokens[:5]))


def held_query_start(statement: Statement) -> int | None:
    """Where the query of a cursor `WITH HOLD` starts, in a statement that passed `check`."""
    if statement.tokens[0].normalized != "declare":
        return None
    words = [token.normalized for token in statement.tokens]
    at = words.index("for", 2)
    return statement.ends[at] if words[at - 2 : at] == ["with", "hold"] else None


def unqualified_name_start(statement: Statement) -> int | None:
    """Where `CREATE` or `DROP INDEX CONCURRENTLY` names its table or index without a schema."""
    words = [*(token.normalized for token in statement.tokens), "", ""]
    if words[:3] == ["drop", "index", "concurrently"]:
        at = 5 if words[3:5] == ["if", "exists"] else 3
    elif words[0] == "create" and "concurrently" in words[2:4] and "on" in words:
        at = words.index("on") + 1
        at += words[at] == "only"
    else:
        return None
    return None if words[at + 1] == "." else statement.ends[at - 1]


def is_read_only(rules: Database) -> bool:
    return {each.lower() for each in rules.allow} <= {"select"}


def _check_statement(tokens: list[Token], rules: Database) -> None:
    if tokens in _KNOWN_STATEMENTS:
        return
    text = _normalized_text(tokens)
    if _SESSION_STATEMENTS.fullmatch(text):
        if " read write" in text and is_read_only(rules):
            raise Refused("this database is read-only")
    elif tokens[0].normalized == "set":
        _check_set(tokens[1:], rules)
    elif tokens[0].normalized == "reset":
        if not builtins.may_reset(name := " ".join(token.value for token in tokens[1:])):
            raise Refused(f"the setting {name} cannot be reset")
    elif tokens[0].normalized == "lock":
        if not (lock := _SHARE_LOCK.fullmatch(" ".join(token.normalized for token in tokens))):
            raise Refused("LOCK works only IN ACCESS SHARE MODE")
        _check_privileges(required_privileges(f"select * from {lock[1]}"), rules)
    else:
        text = _normalized_text(simplified(tokens))
        if wrapper := _WRAPPERS.match(text):
            text = text[wrapper.end() :]
        privileges = required_privileges(_rewrite_copy(text))
        _check_privileges(privileges, rules)
        _check_function_calls(tokens, privileges, rules)


def _normalized_text(tokens: list[Token]) -> str:
    """With `TABLE name` spelled out, which the parser would take for a column and its alias."""
    words = [tokens[0].normalized]
    if words == ["table"]:
        words = ["select * from"]
    for before, token in pairwise(tokens):
        is_query = token.normalized == "table" and before.normalized not in _DDL_BEFORE_TABLE
        words.append("select * from" if is_query else token.normalized)
    return " ".join(words)


def _rewrite_copy(text: str) -> str:
    if not text.startswith("copy "):
        return text
    for pattern, equivalent in _COPY_EQUIVALENTS.items():
        if found := re.fullmatch(pattern, text):
            return equivalent.format(found[1])
    raise Refused("COPY works only FROM STDIN and TO STDOUT")


def _check_set(tokens: list[Token], rules: Database) -> None:
    words = [token.value for token in tokens]
    if words[:1] in (["local"], ["session"]):
        del words[0]
    if words[:2] == ["time", "zone"]:
        return
    if words[:1] == ["names"]:
        words[:1] = ["client_encoding", "to"]
    name, mark, value = (*words[:2], " ".join(words[2:])) if len(words) > 2 else ("", "", "")
    if mark not in ("=", "to") or not builtins.may_set(name, value, rules.tables is None):
        raise Refused(f"the setting {' '.join(words[:1])} cannot be changed that way")


def _check_privileges(privileges: Privileges, rules: Database) -> None:
    allowed = [each.lower() for each in rules.allow]
    if missing := privileges.operations.difference(allowed):
        raise Refused(f"{min(missing)} is not allowed (allowed: {', '.join(allowed) or 'none'})")
    for relation in privileges.written:
        if builtins.is_catalog(relation):
            raise Refused(f"the catalog {relation} cannot be changed")
    for relation in privileges.relations:
        if _is_listed(relation, rules.tables):
            continue
        if builtins.is_private(relation):
            entry = f"{relation.schema or 'pg_catalog'}.{relation.name}"
            others = "" if rules.tables is not None else ', beside the others, such as "public.*"'
            raise Refused(
                f"{relation} can show credentials, or the data and statements of others. "
                f'To allow it, the user can list "{entry}" in the database\'s `tables`{others}'
            )
        raise Refused(f"{relation} is not among the allowed tables")


def _is_listed(relation: Relation, tables: tuple[str, ...] | None) -> bool:
    schema = relation.schema or ("pg_catalog" if builtins.is_catalog(relation) else "public")
    for entry in tables or ():
        listed_schema, _, name = entry.rpartition(".")
        in_schema = listed_schema == schema or (
            not listed_schema and schema in ("public", "pg_catalog")
        )
        if in_schema and (name == relation.name or (name == "*" and listed_schema)):
            return name != "*" or not builtins.is_private(relation)
    if schema == "pg_catalog" and relation.name in builtins.TYPE_CATALOGS:
        return True
    return tables is None and not builtins.is_private(relation)


def _check_function_calls(tokens: list[Token], privileges: Privileges, rules: Database) -> None:
    """This works on tokens, since the parser renames functions, and `(x).f` calls one too."""
    qualified = Counter(relation.name for relation in privileges.relations if relation.schema)
    marks = ["", *(token.normalized for token in tokens), ""]
    in_column_name = False
    for at, token in enumerate(tokens):
        before, name, after = marks[at], token.value, marks[at + 2]
        if token.normalized == "cascade" and before not in ("delete", "update") and rules.tables:
            raise Refused("CASCADE could reach other tables")
        is_name = token.kind in ("word", "quoted")
        if "." not in (before, token.normalized):
            in_column_name = is_name
        if not is_name or (after != "(" and before != "."):
            continue
        if after == "." and in_column_name:  # The table in `schema.table.column`.
            continue
        if after != "(" and qualified[name]:
            qualified[name] -= 1
        elif name == "set_config" and marks[at + 2 : at + 5] == ["(", "'1'", ","]:
            setting = tokens[at + 2].value
            value = tokens[at + 4].value if marks[at + 5 : at + 7] == ["'1'", ","] else "?"
            if not builtins.may_set(setting, value, rules.tables is None):
                raise Refused(f"set_config cannot change {setting}")
        elif builtins.is_bypass_function(name) or builtins.is_unsafe_system_function(name):
            raise Refused(f"the function {name} could bypass the rules")
        elif name == "setval" and "update" not in map(str.lower, rules.allow):
            raise Refused("setval is an update, which is not allowed")
