from hutch.sdk.commands import KEPT_OUTPUT, Result, make_command

__all__ = ["KEPT_OUTPUT", "Result", "make_command"]
