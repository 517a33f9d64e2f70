"""A bank, a payment network and a company registry look for money laundering together.

usage: python examples/laundering.py [bank-full.csv]

The account holders are made up. That public file has no laundering in it, and only stands in as
a real table with a rare label.
"""

import sys

import tables

from unpooled import BoostedTrees, Federation, Vertical

silos = tables.accounts(*sys.argv[1:])
print(f"The bank has flagged {silos['bank'].flagged.mean():.1%} of its account holders.")

# Whom the bank suspects is its most sensitive column. Sealed trees show a partner no label, and
# no gradient from which it could infer one.
data = Vertical(id="holder", label="flagged", holdout=0.4)
spec = BoostedTrees("binary", n_estimators=6, max_depth=3, max_bin=16, learning_rate=0.4)
with Federation.local(silos) as federation:
    model = federation.fit(spec, data)

# Accuracy says nothing here: flagging nobody is 98% accurate. Investigators have time for the top
# of the list, and the lift is how many times more cases they find there than by chance.
print(model.quality().loc[["auc", "lift"]].round(2))
print("\nBy band of scores:", model.calibration().round(3), sep="\n")

for party, learned in model.learned().items():
    print(f"\nWhat the {party} learned: {learned}")
