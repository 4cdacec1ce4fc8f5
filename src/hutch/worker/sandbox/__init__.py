"""Running commands in containers. `runtime.py` has the protocol, and `oci/` its back end."""
