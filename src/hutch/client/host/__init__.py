"""What the user's machine gives an environment: secrets, mirrors, proxies, an SSH agent."""
