"""Turning what was installed by hand into a project's set-up."""
