"""Coding agents on the user's machine: setting them up, and what their servers may reach."""
