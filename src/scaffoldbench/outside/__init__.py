"""Agents with a loop of their own: a program in the sandbox, or a Python object on the host."""
