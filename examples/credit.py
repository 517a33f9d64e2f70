"""A bank asks what a credit bureau's columns are worth, and then builds a scorecard with them.

usage: python examples/credit.py [credit_default.csv]

The customers are made up, unless that public file is given.
"""

import sys

import tables

from unpooled import BoostedTrees, Federation, Scorecard, Vertical

silos = tables.lenders(*sys.argv[1:])
data = Vertical(id="customer", label="defaulted", holdout=0.3)

with Federation.local(silos) as federation:
    print(federation.align(data))

    # The trees are sealed: the bureau sees no label, and the bank none of the bureau's values.
    spec = BoostedTrees("binary", n_estimators=6, max_depth=2, max_bin=16, learning_rate=0.5)
    trees = federation.fit(spec, data)
    print("\nTrees, on held-out customers:", trees.quality().round(3), sep="\n")

    # A lender must give reasons. A scorecard has them, and each silo keeps its own lines of it.
    card = federation.fit(Scorecard(base_points=600, odds=50, points_to_double=20), data)
    print("\nA scorecard:", card.quality().round(3), sep="\n")
    points = federation.points(card, "train", reasons=2, partner_reasons=True)
    print("\nThe lowest scores, and why:", points.nsmallest(5, "points"), sep="\n")

    # The whole card is seen only if both silos consent, as those of a local federation do.
    whole = federation.release(card)
    print("\nThe card:", whole.summary(), sep="\n")

card.report("credit.html", whole)
print("\nThe scorecard's report is credit.html.")
