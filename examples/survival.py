"""Three centres of a trial draw one survival curve, with an algorithm that Unpooled lacks.

usage: pip install examples/life_table
       python examples/survival.py [lung.csv]

The algorithm is life_table/life_table.py. The patients are made up, unless that public file is
given.
"""

import sys

import tables

from unpooled import Federation, Horizontal

silos = tables.trial(*sys.argv[1:])

# An analyst sends no code. Each operator installs the plug-in, reads it, and allows it by name.
with Federation.local(silos, policy={"plug_ins": ["life_table"]}) as federation:
    curve = federation.run("life_table", Horizontal(), days="days", event="died")

for day, alive in zip(curve["day"], curve["survival"], strict=True):
    print(f"day {day:4}  {alive:4.0%}  {'#' * round(50 * alive)}")
