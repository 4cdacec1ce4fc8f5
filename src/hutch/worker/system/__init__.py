"""The kernel's side of things: system calls, namespaces, cgroups and processes."""
