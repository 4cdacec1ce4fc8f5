"""Other programs: setting up coding agents, and migrating from container-use."""
