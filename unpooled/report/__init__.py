"""A result as sections of text, tables and charts, for a terminal, a notebook or an HTML file."""
