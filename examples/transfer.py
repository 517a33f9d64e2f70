"""A bureau has no labels. It gets a model of its own from 600 people whom a bank also knows.

usage: python examples/transfer.py [credit_default.csv]

The customers are made up, unless that public file is given.
"""

import sys

import tables
from sklearn.metrics import roc_auc_score

from unpooled import Federation, LinearModel, Vertical

bank, bureau = tables.lenders(*sys.argv[1:]).values()
known, unknown = bank[:600], bank[600:]

with Federation.local({"bank": known, "bureau": bureau}) as federation:
    data = Vertical(id="customer", label="defaulted")
    model, fit = federation.transfer(LinearModel("binary"), data, to="bureau")

print(fit.overlap)
print(model.summary()[["coef", "odds_ratio"]].round(3))

# The model is over the bureau's columns alone, so it scores everyone with no federation.
scored = bureau.assign(score=model.predict(bureau))

# Only an example can check that against labels which took no part.
checked = scored.merge(unknown[["customer", "defaulted"]])
auc = roc_auc_score(checked.defaulted, checked.score)
print(f"\nOn {len(checked):,} people whom the bank did not bring, the AUC is {auc:.3f}.")
