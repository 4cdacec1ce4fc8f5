"""Python that takes from an interpreter what macOS lacks, and the worker."""

AS_ON_MACOS = """
import importlib, os, pkgutil, select, socket, sys
import asyncio, ctypes.util, urllib.request, uuid  # The standard library is not fooled.

sys.platform = "darwin"
for module, names in {
    os: "O_PATH memfd_create pidfd_open splice eventfd getxattr setresuid unshare pipe2",
    select: "epoll",
    socket: "AF_NETLINK SO_PEERCRED",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules["pyroute2"] = sys.modules["hutch.worker"] = None
"""
