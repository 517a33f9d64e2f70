"""Three regions publish statistics and a model with differential privacy, within a budget.

usage: python examples/privacy.py [adult.csv]

The residents are made up, unless that public file is given.
"""

import sys

import tables

from unpooled import BoostedTrees, Budget, Error, Federation, Horizontal, Privacy

silos = tables.census(*sys.argv[1:])
data = Horizontal(label="high_income", holdout=0.2)
spec = BoostedTrees("binary", n_estimators=60)

# Levels and bounds come from the questionnaire. Taken from the rows, they would tell of the rows.
privacy = Privacy(
    epsilon=1,
    levels={"sex": ["female", "male"]},
    bounds={"age": (16, 90), "schooling": (1, 16), "hours": (1, 99)},
)

# Each silo keeps its own ledger. A budget of 1.5 covers two jobs at ε = 1.
with Federation.local(silos, budgets={"train": Budget(1.5)}) as federation:
    statistics = federation.describe(data, privacy=privacy)
    print(statistics.summary()[["mean", "std"]].dropna().round(2))

    model = federation.fit(spec, data, privacy=privacy)
    print(f"\nThe trees' AUC, itself noisy, is {model.metrics['auc']:.3f}.")
    print(model.privacy.promise)

    for job, asked in (("A third private job", privacy), ("A job without privacy", None)):
        try:
            federation.fit(spec, data, privacy=asked)
        except Error as refusal:
            print(f"\n{job} is refused. {refusal}")
