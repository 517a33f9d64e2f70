"""Hospitals get the regression table of their pooled patients, then trees, then personal models.

usage: python examples/hospitals.py [FOLDER]

The patients are made up, unless a folder of the public heart disease files is given.
"""

import sys

import tables

from unpooled import BoostedTrees, Ditto, Federation, Horizontal, LinearModel

silos = tables.hospitals(*sys.argv[1:])
everyone = Horizontal(label="ill", exclude=["patient"])
tested = Horizontal(label="ill", exclude=["patient"], holdout=0.3)

with Federation.local(silos) as federation:
    # Only sums over all hospitals are opened, yet these are the pooled fit's numbers.
    regression = federation.fit(LinearModel("binary"), everyone)
    print(regression.summary()[["odds_ratio", "coef", "std_err", "p_value"]].round(3))

    # Illness is far commoner at some hospitals, which one joint model cannot know. So each goes on
    # to a personal model, which builds on the joint one and never leaves it.
    trees = federation.fit(BoostedTrees("binary", n_estimators=40, max_depth=2), tested)
    federation.personalise(trees)
    boosting = federation.evaluate(trees)
    print("\nTrees:", boosting.quality().round(3), sep="\n")

    # Ditto does that for a model that is trained by averaging.
    averaged = federation.fit(LinearModel("binary"), tested, strategy=Ditto(rounds=20))
    ditto = federation.evaluate(averaged, alone="linear", by_silo=True)
    print("\nDitto's log loss, where lower is better:")
    print(ditto.by_silo().xs("log_loss", level="metric").round(3))

averaged.report("hospitals.html", ditto)
print("\nDitto's report is hospitals.html.")
