"""Comparing paths inside an environment, as text."""


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is the folder, or lies below it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
