"""The file systems that environments start from."""
