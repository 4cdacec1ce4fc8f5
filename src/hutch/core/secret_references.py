"""The syntax of a reference to a secret: `SCHEME://LOCATION`."""

from hutch.errors import InvalidInput

LOCATION_FORMS = {
    "env": "NAME",
    "file": "PATH",
    "dotenv": "PATH#NAME",
    "cmd": "COMMAND",
    "op": "VAULT/ITEM/FIELD",
    "vault": "MOUNT/PATH#FIELD",
    "pass": "NAME",
    "keyring": "SERVICE/USER",
}
_WITH_TWO_PARTS = ("dotenv", "vault", "keyring")


def parse_reference(reference: str) -> tuple[str, str]:
    """The scheme and the location. Raises InvalidInput if the reference is malformed."""
    scheme, _, location = reference.partition("://")
    if scheme not in LOCATION_FORMS:
        # Not quoted: it may be the secret itself.
        raise InvalidInput(
            "a secret is given by a reference, not by its value",
            hint=f"Start it with one of {', '.join(f'{each}://' for each in LOCATION_FORMS)}.",
        )
    lacks_a_part = scheme in _WITH_TWO_PARTS and not all(split_location(scheme, location))
    if not location.strip() or "\0" in location or lacks_a_part:
        raise InvalidInput(f"{reference!r} is not of the form {scheme}://{LOCATION_FORMS[scheme]}")
    return scheme, location


def split_location(scheme: str, location: str) -> tuple[str, str]:
    """A keyring's service and user, or a path and what is read there.

    Vault's field follows a `#`, or a `.` as container-use writes it.
    """
    separator = (
        "/" if scheme == "keyring" else "#" if "#" in location or scheme == "dotenv" else "."
    )
    first, _, second = location.rpartition(separator)
    return first, second
