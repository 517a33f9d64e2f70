"""Agreeing on columns, levels and bins from totals alone, before any model."""
