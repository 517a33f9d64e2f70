"""Signed logs. `log` writes one, `verify` checks several, and `export` shows them to a person."""
