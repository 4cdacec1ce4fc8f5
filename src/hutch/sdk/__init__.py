"""The Python interface. Each operation is written once, here, and front ends are thin over it."""
