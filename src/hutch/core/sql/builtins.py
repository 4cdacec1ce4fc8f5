"""PostgreSQL's built-in functions, catalogs and settings that could bypass the rules."""

import re

from hutch.core.sql.privileges import Relation

TYPE_CATALOGS = ("pg_type", "pg_range", "pg_enum", "pg_namespace", "pg_class", "pg_attribute")
"""Drivers read these to learn the server's types, and the fields of composite ones."""

SAFE_SEARCH_PATHS = ("", "pg_catalog", "public")
"""With these, a name without a schema means the table that the rules take it for, or none."""

_SAFE_SETTINGS = """application_name bytea_output client_min_messages datestyle enable_seqscan
extra_float_digits idle_in_transaction_session_timeout intervalstyle jit lock_timeout
row_security statement_timeout synchronize_seqscans timezone transaction_timeout"""
# They run SQL that is given as text, read a table by its name or a file, change a setting, or
# write even in a read-only transaction.
_BYPASS_FUNCTIONS = re.compile(
    r"""(query|table|cursor|schema|database)_to_xml\w* | dblink\w* | crosstab\d? | connectby
      | xpath_table | ts_stat | ts_rewrite | set_config | get_raw_page | bt_page_items
      | lo(read|write) | lo_(import|export|creat|create|unlink|open|get|put|from_bytea)
      | brin_(de)?summarize_\w+ | gin_clean_pending_list | heap_force_\w+ | autoprewarm_\w+""",
    re.VERBOSE,
)
_HARMLESS_SYSTEM_FUNCTIONS = re.compile(
    r"""pg_( get_\w*def\w* | get_(expr|userbyid|serial_sequence|keywords|function_\w+)
           | \w+_is_visible | (\w+_)?size(_\w+)? | sleep\w* | (try_)?advisory_\w+ | typeof
           | backend_pid | encoding_to_char | client_encoding | is_in_recovery | has_role
           | partition_\w+ | relation_is_\w+ | input_is_valid | postmaster_start_time
           | my_temp_schema | is_other_temp_schema | options_to_table | catalog
           | tablespace_location | export_snapshot | get_sequence_data | sequence_last_value
           | index\w*_has_property | collation_for
           | timezone_(names|abbrevs) | char_to_encoding)""",
    re.VERBOSE,
)
# They hold logins, other tables' values, or other sessions' statements.
_PRIVATE_CATALOGS = re.compile(
    r"""_?pg_( authid | shadow | user_mappings? | subscription | largeobject | toast\w* | stats\w*
             | statistic(_ext_data)? | stat_(activity|statements) | \w*file\w*)
      | user_mapping_options""",
    re.VERBOSE,
)


def is_bypass_function(name: str) -> bool:
    return bool(_BYPASS_FUNCTIONS.fullmatch(name))


def is_unsafe_system_function(name: str) -> bool:
    return name.startswith("pg_") and not _HARMLESS_SYSTEM_FUNCTIONS.fullmatch(name)


def is_catalog(relation: Relation) -> bool:
    return (relation.schema or relation.name).startswith("pg_") or (
        relation.schema == "information_schema"
    )


def is_private(relation: Relation) -> bool:
    return is_catalog(relation) and bool(_PRIVATE_CATALOGS.fullmatch(relation.name))


def may_set(name: str, value: str, any_table: bool) -> bool:
    """Other settings change who is logged in, what a name means, or how text is read."""
    name, value = name.lower(), value.lower()
    if name == "client_encoding":
        return value in ("utf8", "utf-8", "unicode")
    if name == "standard_conforming_strings":
        return value == "on"
    if name == "search_path":
        return any_table or value in SAFE_SEARCH_PATHS
    return name in _SAFE_SETTINGS.split()


def may_reset(name: str) -> bool:
    """Resetting `transaction_read_only`, for one, makes a transaction writable."""
    others = ("all", "time zone", "client_encoding", "search_path", "standard_conforming_strings")
    return name.lower() in (*others, *_SAFE_SETTINGS.split())
