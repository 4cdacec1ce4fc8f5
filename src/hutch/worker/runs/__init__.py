"""What `hutch run` keeps on the runner: agents' programs, and detached runs."""
