"""Plumbing that both sides use: files, threads and sockets."""
