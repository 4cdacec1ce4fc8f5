"""One module for each command, with the command under the name `command`.

`hutch --help` and tab completion import every module here. So a command imports the slow packages
(`agent`, `functions`, `integrations`, `mcp`, `shell` and `watch`) only when it runs.
"""
