"""The main job, end to end, on the Wisconsin breast cancer table that scikit-learn ships.

Data: Wolberg, Mangasarian, Street and Street (1993), UCI Machine Learning Repository, CC BY 4.0.
"""

from pathlib import Path

from unpooled.analyst.commands import display
from unpooled.analyst.federation import Federation
from unpooled.analyst.models import VerticalModel
from unpooled.party.audit.verify import verify
from unpooled.specs.data import Vertical
from unpooled.specs.trees import BoostedTrees

_STORY = (
    "A clinic knows each patient's diagnosis, and the texture, smoothness and symmetry of the "
    "cells in a biopsy. A lab has their sizes and shapes. Neither may show its table to the other."
    "\n(The measurements are the Wisconsin breast cancer data. The owners and ids are made up.)\n"
)


def run_demo(home: Path | None) -> VerticalModel:
    display.console.print(_STORY)
    from sklearn.datasets import load_breast_cancer  # slow to import

    source = load_breast_cancer(as_frame=True)
    patients = source.data.assign(
        patient=[f"P{number:04d}" for number in source.data.index],
        diagnosis=source.target_names[source.target],
    )
    at_clinic = list(patients.filter(regex="^mean (texture|smoothness|symmetry)"))
    at_lab = list(patients.filter(regex="radius|perimeter|area|compactness|concav"))
    silos = {
        "clinic": patients[["patient", "diagnosis", *at_clinic]].sample(frac=0.95, random_state=1),
        "lab": patients[["patient", *at_lab]].sample(frac=0.95, random_state=2),
    }
    data = Vertical(id="patient", label="diagnosis", holdout=0.3)
    spec = BoostedTrees("binary", n_estimators=12, max_depth=3, max_bin=16, learning_rate=0.4)
    display.console.print("Starting a coordinator and two silos, each a process of its own.")
    with Federation.local(silos, home) as federation:
        display.console.print("Matching patients, then growing sealed trees on secret shares.")
        model = federation.fit(spec, data)
        scores = federation.predict(model, "train")
        logs = verify([federation.folder.parent])
    display.console.print()
    display.show(model)
    display.console.print(
        f"Scored {scores.notna().sum()} of the clinic's {len(scores)} patients; the lab lacks the "
        f"rest.\nVerified {len(logs)} audit logs against each other. "
        + (f"They are in {home}." if home else "To keep and read them, add --home FOLDER.")
    )
    return model
