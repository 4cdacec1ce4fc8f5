"""Telling credentials from ordinary words, in a secret's value or in a file of settings.

A word that is wrongly taken for one is masked wherever it appears, so `us-east-1`, `localhost` and
`service_account` must pass.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"(?i)(key|token|secret|pass|password|passwd|passphrase|pwd|pw|credentials?|auth|authorization"
    r"|salt|sig|signature)([_-]?(base|data|\d+))?$"
)
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]{1,100})["']?[ \t]*[=:](?!//|=)[ \t]*"""
    r"""(?:"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'|((?:Bearer |Basic )?\S+))"""
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_FIELD = re.compile(r"[?&;]([\w.-]+)=([^\s&;\"']+)")
_NETRC_PASSWORD = re.compile(r"\bpassword\s+(\S+)")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[^-]+-----END [A-Z ]+-----")
_ARMOR = re.compile(r"-----[A-Z ]+-----")
_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_ORDINARY = re.compile(r"(?s).{0,7}|[A-Za-z][a-z]{0,10}|[A-Z]{0,11}|(\$\{|[<~]|\.{0,2}/).*")
_GUARDS_ACCESS = re.compile(
    r"(?i)secret|pass|pwd|token|credential|priv|api|access|auth(?!0)|sign|crypt|cipher|hmac|jwt"
    r"|master|admin|root|licen[cs]e|salt|hash|shared|ssh|webhook|aes|(?<![a-z])app[_.-]?key"
)
_WORD = r"(?![a-z]*[b-df-hj-np-tv-xz]{5})(?=[a-z]*[aeiouy])[a-z]{2,12}"
_IDENTIFIER = re.compile(rf"_{{0,2}}{_WORD}([_.:-]{_WORD}){{1,2}}([_.:-]v?\d{{1,2}})?")
_ID_NAME = re.compile(r".*([_.-](ID|id)|[a-z]Id)")
_PUBLIC_ID = re.compile(
    r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[\w-]+\.apps\.googleusercontent\.com"
)
# Any other short value is an id too, unless it starts as well-known keys do.
_SHORT_ID = re.compile(r"(?![sr]k[_-]|gh[a-z]_|glpat-|xox|whsec_|hf_|A[KS]IA|AIza|eyJ)[\w.-]{1,32}")
_NAMING_KEY = re.compile(
    r"(?i).*(cache|cookie|foreign|group|idempotency|index|locale|lock|message|object|partition"
    r"|prefix|primary|project|queue|routing|sort|theme)[_.-]?key"
)
_SETTING_NAME = re.compile(
    r"(?i)(.*[_.-])?(account|addr(ess)?|adapter|agent|algorithm|arch|args|audience|backend|branch"
    r"|bucket|channel|class|cmd|collection|command|connection|database|db|description|dialect|dir"
    r"|disk|domains?|driver|e?mail|enabled|encoding|endpoint|engine|env(ironment)?|features|file"
    r"|flags|folder|format|from|header|home|hosts?|id|image|index|issuer|label|lang(uage)?|level"
    r"|locale|location|log|mailer|method|mode|model|module|name|namespace|options|opts|origins?"
    r"|owner|path|platform|port|prefix|profile|project|protocol|provider|queue|region|repo(sitory)?"
    r"|role|schema|scheme|scopes?|server|service|stage|store|strategy|suffix|table|tag|target|theme"
    r"|timeout|title|topic|ttl|type|tz|uri|url|user|version|zone"
    r"|(host|user|db|file)name|timezone|pythonpath|debug)"
)
_SECRET_WORD = re.compile(r"(?i)secret|passw|phrase|mnemonic|(?<![a-z])(pin|seed)(?![a-z])")
# References, paths, URLs, addresses, amounts, and what examples and local servers come with.
_NO_CREDENTIAL = re.compile(
    r"(?is).{0,5}|(\$[{(]|\{\{|[<~\[{]|\.{0,2}/|\w+(\+\w+)?://).*|\$(?-i:[A-Z_]+)"
    r"|[\w.+-]+@[a-z0-9-]+(\.[a-z0-9-]+)+|\d+(\.\d+)+(:\d+)?|localhost(:\d+)?|x+|\*+"
    r"|change[_-]?me|default|development|disabled|enabled|example|guest|mariadb|minioadmin|mongodb"
    r"|optional|password|placeholder|postgres(ql)?|production|rabbitmq|required|secret|staging"
    r"|testing|undefined"
)
_UNQUOTED_LINE = re.compile(
    r"""(?m)^[ \t]*(?:export[ \t]+|- )?([\w.-]{1,100})[ \t]*(?:=|:[ \t])[ \t]*([^\s"'#].*)"""
)
_SETTINGS_SUFFIXES = {
    *("", ".cfg", ".conf", ".config", ".env", ".ini", ".json", ".key", ".properties", ".secret"),
    *(".tfvars", ".token", ".toml", ".txt", ".yaml", ".yml"),
}


def parts_of(secret: str) -> set[str]:
    """What gives a secret away without the rest: a password in a URL, a line of a private key."""
    parts = {value for _, value in _named_credentials(secret, quoted_only=False)}
    if secret.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            strings = list(_json_strings(json.loads(secret)))
            parts.update(each for each in strings if _looks_random(each))
            return parts.union(*(parts_of(each) for each in strings if "\n" in each))
    text = _ARMOR.sub(" ", secret)
    if not _ASSIGNMENT.search(text) or (len(text.split()) == 1 and "://" not in text):
        words = re.split(r"[\s,;:|]+", text)
        return parts.union(each for each in words if _looks_random(each) or _is_unusual(each))
    return parts.union(filter(_looks_random, _ASSIGNMENT.sub(" ", text).split()))


def credentials_in(path: str, text: str) -> dict[str, str]:
    """The values in a file that look like credentials, each with its name, if it has one."""
    name = posixpath.basename(path)
    is_dotenv = name.startswith(".env") or name.endswith(".env")
    is_settings = is_dotenv or posixpath.splitext(name)[1] in _SETTINGS_SUFFIXES
    named = [
        (key, value)
        for key, value in _named_credentials(text, quoted_only=not is_settings)
        if is_dotenv or not key or _SECRET_NAME.search(key)
    ]
    if is_settings:
        named += _plain_credentials(text, is_dotenv=is_dotenv)
    found = {value: key for key, value in named if not _only_names_something(key, value)}
    found |= dict.fromkeys(_PRIVATE_KEY.findall(text), "")
    if name.endswith("netrc"):
        found |= dict.fromkeys(filter(_is_unusual, _NETRC_PASSWORD.findall(text)), "")
    elif is_settings and not (named or found) and "\n" not in (line := text.strip()):
        is_named = _SECRET_NAME.search(posixpath.splitext(name)[0]) or _SECRET_NAME.search(name)
        is_random = len(line.split()) == 1 and _looks_random(line)
        if is_random or (is_named and not _NO_CREDENTIAL.fullmatch(line)):
            found[line] = ""
    if is_settings:
        passwords = (each for each in _URL_PASSWORD.findall(text) if each not in found)
        found |= {each: "" for each in passwords if not _NO_CREDENTIAL.fullmatch(each)}
    return found


def is_credential(name: str, value: str) -> bool:
    """Whether a variable should be a secret. That needs more than its being in a `.env` file."""
    line = f"{name}={json.dumps(value, ensure_ascii=False)}"
    return bool(credentials_in(".env" if _looks_random(value) else "settings", line))


def has_credentials_name(name: str, value: str) -> bool:
    """Whether a variable is meant as one, even if its value is too short or common to be masked."""
    is_switch = value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off")
    is_named = _SECRET_NAME.search(name) and _GUARDS_ACCESS.search(name)
    return bool(is_named) and not is_switch


def _plain_credentials(text: str, *, is_dotenv: bool) -> Iterator[tuple[str, str]]:
    """Those that do not look random. In a `.env` file, a value counts unless it is a setting."""
    unquoted = [
        (name, re.split(r"\s#", rest, maxsplit=1)[0].strip())
        for name, rest in _UNQUOTED_LINE.findall(text)
    ]
    for name, value in (*unquoted, *_assignments(text, quoted_only=True)):
        if _NO_CREDENTIAL.fullmatch(value):
            continue
        is_setting = _SETTING_NAME.fullmatch(name)
        if _SECRET_NAME.search(name) or (_SECRET_WORD.search(name) and not is_setting):
            # In data, a field called `key` mostly holds a name.
            if is_dotenv or name.lower() != "key":
                yield name, value
        elif is_dotenv and not is_setting and _is_unusual(value) and not value.isdigit():
            yield name, value


def _assignments(text: str, *, quoted_only: bool) -> Iterator[tuple[str, str]]:
    for name, double, single, bare in _ASSIGNMENT.findall(text):
        with suppress(ValueError):
            double = json.loads(f'"{double}"')
        value = double or single or ("" if quoted_only else bare)
        yield name, re.sub("^(Bearer|Basic) ", "", value)


def _named_credentials(text: str, *, quoted_only: bool) -> Iterator[tuple[str, str]]:
    pairs = [*_FIELD.findall(text), *_assignments(text, quoted_only=quoted_only)]
    for name, value in pairs:
        if _looks_random(value) or (_SECRET_NAME.search(name) and _is_unusual(value)):
            yield name, value
    for password in filter(_is_unusual, _URL_PASSWORD.findall(text)):
        yield from (("", password), ("", unquote(password)))


def _only_names_something(name: str, value: str) -> bool:
    """Such as the key of a cookie or the id of a tenant, which code may well repeat."""
    if _GUARDS_ACCESS.search(name):
        return False
    if _ID_NAME.fullmatch(name):
        if re.search("(?i)key|session|role", name):  # Whoever has such an id can log in.
            return False
        # Some services call their key an app id.
        return bool(
            _PUBLIC_ID.fullmatch(value)
            or (_SHORT_ID.fullmatch(value) and not re.search("(?i)app.?id", name))
        )
    is_plain = _IDENTIFIER.fullmatch(value) and not re.search("secret|pass|^[sr]k[_-]", value)
    return bool(is_plain and _NAMING_KEY.fullmatch(name))


def _json_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _json_strings(each)


def _is_unusual(word: str) -> bool:
    """Whether it is long enough to matter, and no plain word, path or reference to a variable."""
    return not _ORDINARY.fullmatch(word) and not re.fullmatch(
        r"\$[A-Z_]+|[a-z]+(-[a-z]+)+-\d", word
    )


def _looks_random(word: str) -> bool:
    return len(word) >= 12 and any(
        len(run) >= 24 or not (run.isalpha() or run.isdigit()) for run in _RUN.findall(word)
    )
