"""Environments on the worker. `transaction` states the rules of a step, and is where to start."""
