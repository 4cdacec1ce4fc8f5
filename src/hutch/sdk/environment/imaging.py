"""Writing an environment as an image."""

from hutch.sdk.environment.base import Handle


class Imaging(Handle):
    def checkpoint(self, destination: str) -> str:
        """Write the whole file system as an OCI image, less every file that holds a secret.

        `destination` is a name in a registry, `FILE.tar` or `oci:DIR`. Returns a name that
        `image` accepts, with the digest if it is in a registry.
        """
        from hutch.client.images.checkpoints import checkpoint

        return checkpoint(self, destination)
