"""Totals over the silos in which nobody sees a silo's own part."""
