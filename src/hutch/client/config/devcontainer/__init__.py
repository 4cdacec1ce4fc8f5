"""Reading `devcontainer.json` (containers.dev). `client.devcontainer` fetches what it names."""
