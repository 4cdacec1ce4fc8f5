"""Environments as SSH hosts. The server runs on the user's side, as ssh's ProxyCommand."""
