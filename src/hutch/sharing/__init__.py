"""Handing work to others through a git remote."""
