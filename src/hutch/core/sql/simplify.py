"""Taking out syntax that the parser does not know, and that names no table or operation."""

from hutch.core.sql.lexer import Token
from hutch.core.sql.privileges import RESERVED

_OVERRIDING = (["overriding", "system", "value"], ["overriding", "user", "value"])


def simplified(tokens: list[Token]) -> list[Token]:
    """This works on tokens, since a pattern for the text could match inside a quoted name."""
    marks = [token.normalized for token in tokens]
    kept, at = [], 0
    while at < len(tokens):
        before = marks[at - 1] if at else ""
        if marks[at : at + 2] == ["[", "]"] and before != "array":  # As in `oid[]`.
            at += 2
        elif marks[at : at + 3] in _OVERRIDING:
            at += 3
        elif marks[at] == "as" and before == ")" and _is_join_alias(tokens, at):
            at += 2
        else:
            is_name = before == "." and marks[at] in RESERVED
            kept.append(Token("quoted", marks[at]) if is_name else tokens[at])
            at += 1
    return kept


def _is_join_alias(tokens: list[Token], at: int) -> bool:
    """Whether `at` is the AS in `USING (a, b) AS name`."""
    if at + 1 == len(tokens) or not _is_name(tokens[at + 1]):
        return False
    at -= 2
    while at > 2 and _is_name(tokens[at]) and tokens[at - 1].normalized == ",":
        at -= 2
    opening = [token.normalized for token in tokens[max(at - 2, 0) : at]]
    return opening == ["using", "("] and _is_name(tokens[at])


def _is_name(token: Token) -> bool:
    return token.kind in ("word", "quoted") and token.normalized not in RESERVED
