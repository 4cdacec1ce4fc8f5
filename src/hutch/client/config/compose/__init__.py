"""Reading compose files by the Compose specification. `reader.read_compose` is the way in.

The YAML parser is slow to import, so nothing is imported here.
"""
