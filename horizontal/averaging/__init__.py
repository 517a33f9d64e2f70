"""Training by rounds of local updates, which the driver averages. See docs/averaging.md."""
