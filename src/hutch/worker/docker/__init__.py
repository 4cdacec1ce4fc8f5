"""An environment's own Docker engine, for `docker = true`."""
