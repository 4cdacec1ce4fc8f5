"""Keeping the store whole and small."""
