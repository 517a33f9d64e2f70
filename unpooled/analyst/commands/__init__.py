"""The `unpooled` program, and its job files."""
