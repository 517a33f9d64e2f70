"""Open trees: the label holder sees the histograms over its partners' bins."""
