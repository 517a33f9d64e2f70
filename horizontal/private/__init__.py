"""Algorithms whose every sum over rows carries noise. See docs/privacy.md.

They share no step with the exact ones, whose counts, rules and errors all depend on single rows.
"""
