"""The operations and tables that a statement needs, found from its parse tree."""

import logging
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from hutch.core.sql.lexer import UnsupportedSql

logging.getLogger("sqlglot").setLevel(logging.ERROR)

_OPERATIONS: dict[type, str] = {
    exp.Insert: "insert",
    exp.Update: "update",
    exp.Delete: "delete",
    exp.TruncateTable: "truncate",
    exp.Create: "create",
    exp.Into: "create",
    exp.Alter: "alter",
    exp.Drop: "drop",
}
_STATEMENTS = (exp.Query, exp.Values, exp.Merge, *_OPERATIONS)
_DDL_KINDS = ("TABLE", "INDEX", "VIEW")
# If the parser takes one of these for a name, it has misread the statement.
RESERVED = frozenset(("from", "into", "join", "only", "returning", "select", "table", "with"))


class Relation(NamedTuple):
    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


class Privileges(NamedTuple):
    operations: frozenset[str]
    relations: tuple[Relation, ...]
    written: tuple[Relation, ...]


def required_privileges(text: str) -> Privileges:
    """`text` is one statement in normalized tokens."""
    return (_analyze_cached if len(text) < 4096 else _analyze)(text)


def _analyze(text: str) -> Privileges:
    try:
        tree = sqlglot.parse_one(text, read="postgres")
    except Exception:  # On odd input the parser also fails with errors that are not its own.
        raise UnsupportedSql("the parser does not know this syntax") from None
    if not isinstance(tree, _STATEMENTS) or tree.find(exp.Command):
        raise UnsupportedSql("this kind of statement is not supported")
    if isinstance(tree, exp.Create | exp.Alter | exp.Drop) and tree.args["kind"] not in _DDL_KINDS:
        raise UnsupportedSql("only tables, indexes and views can be defined")
    for name in tree.find_all(exp.Identifier):
        if not name.quoted and name.name in RESERVED:
            raise UnsupportedSql(f"put the name {name.name} in double quotes")

    operations = {operation for node in tree.walk() for operation in _operations(node)}
    relations, written = [], []
    for table in tree.find_all(exp.Table):
        is_written = _is_written(table)
        if not isinstance(table.this, exp.Identifier | exp.Func) and not table.args.get(
            "rows_from"
        ):
            raise UnsupportedSql("a table's name is unclear")
        if isinstance(table.this, exp.Identifier) and (is_written or not _is_cte(table)):
            relations.append(Relation(table.db, table.name))
            if is_written:
                written.append(relations[-1])
            elif not isinstance(table.find_ancestor(exp.Reference), exp.Reference):
                operations.add("select")
        elif is_written:
            raise UnsupportedSql("a table's name is unclear")
    if isinstance(tree, exp.Query | exp.Values):
        operations.add("select")
    return Privileges(frozenset(operations), tuple(relations), tuple(written))


_analyze_cached = lru_cache(1024)(_analyze)


def _operations(node: exp.Expr) -> Iterator[str]:
    if isinstance(node, exp.Drop) and node.find_ancestor(exp.Alter):
        return  # Of a column or a constraint.
    if type(node) in _OPERATIONS:
        yield _OPERATIONS[type(node)]
    if isinstance(node, exp.Returning | exp.Merge):
        yield "select"
    if isinstance(node, exp.Lock):
        yield "update"
    if isinstance(node, exp.OnConflict) and node.expressions:
        yield "update"
    if isinstance(node, exp.When) and node.args["then"].name.lower() == "delete":
        yield "delete"
    if isinstance(node, exp.Create) and node.args.get("replace"):
        yield "alter"


def _is_written(table: exp.Table) -> bool:
    node = table.parent if isinstance(table.parent, exp.Schema) else table
    if isinstance(node.parent, exp.Insert | exp.Update | exp.Delete | exp.Merge):
        return node.arg_key in ("this", "tables")
    writers = (exp.Into, exp.TruncateTable, exp.Create, exp.Alter, exp.AlterRename, exp.Drop)
    return isinstance(node.parent, (*writers, exp.Index))


def _is_cte(table: exp.Table) -> bool:
    """Whether a `WITH` query of that name is visible here. It does not see itself or later ones."""
    if table.db:
        return False
    child: exp.Expr = table
    while parent := child.parent:
        if isinstance(parent, exp.With):
            visible = parent.expressions
            if not parent.args.get("recursive"):
                visible = visible[: child.index or 0]
        else:
            clauses = (each for each in parent.args.values() if isinstance(each, exp.With))
            visible = [query for each in clauses if each is not child for query in each.expressions]
        if any(query.alias == table.name for query in visible):
            return True
        child = parent
    return False
