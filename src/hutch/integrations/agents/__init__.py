"""Coding agents on the user's machine: their set-up, hooks and allowed repositories."""
