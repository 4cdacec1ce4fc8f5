"""The only way out of an environment's network.

`network` accepts each connection, `host_filter` allows or refuses it, and `egress` forwards it:
as plain bytes, or through `http_proxy` when its requests have to be read.
"""
