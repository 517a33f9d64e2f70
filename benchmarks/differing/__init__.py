"""Experiments on silos that differ, drop out or cheat. See docs/experiments.md.

Each has SEEDS, `measure(data, seed)`, which yields rows, and `show(rows)`, which prints their
tables and returns a figure, if it has one.
"""
