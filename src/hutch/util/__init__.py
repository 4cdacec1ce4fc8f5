"""Plumbing that both sides use: files, threads, sockets and cancellation."""
