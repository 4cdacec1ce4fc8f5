"""What a module must meet, whether it comes from a folder or from a git repository."""

from hutch.core.text import size_text
from hutch.errors import ConfigError

ENTRY = "module.py"
MAX_MODULE_BYTES = 8 << 20


def check_size(size: int) -> None:
    if size > MAX_MODULE_BYTES:
        raise ConfigError(f"its Python files are larger than {size_text(MAX_MODULE_BYTES)}")
