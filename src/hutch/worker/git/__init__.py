"""Branches and records in git, and the checkouts that environments start from."""
