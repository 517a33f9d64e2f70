"""One table, split by columns over silos, and the local grower's model on it."""

import numpy as np
import pandas as pd
from local_trees import Fitted
from support import run_task

from unpooled.chosen_ids import as_index, pack
from unpooled.specs.data import Vertical
from unpooled.tables import IdKey, held_out, id_keys, read
from unpooled.tasks.vertical import FitOpenTrees, ScoreOpenTrees
from vertical.open.pieces import Piece

MODEL = "0" * 32
TWO = {"bank": ["y", "age", "region"], "bureau": ["debt", "job", "late"]}
THREE = {"bureau": ["debt", "job"], "bank": ["y", "age"], "telco": ["late", "region"]}


def people(objective="binary", rows=300, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"p{number:04}" for number in range(rows)],
            "age": random.normal(40, 10, rows).round(1),
            "region": random.choice(["north", "south", "east"], rows),
            "debt": np.where(random.random(rows) < 0.2, np.nan, random.normal(5e6, 1e6, rows) // 1),
            "job": random.choice(["baker", "clerk", "miner", "nurse", "pilot"], rows),
            "late": random.poisson(1, rows),
        }
    )
    signal = (frame.age - 40) / 20 + (frame.debt.fillna(7e6) - 5e6) / 2e6 - frame.late / 2
    signal += frame.job.isin(["baker", "nurse"]) + random.normal(0, 0.3, rows)
    frame["y"] = {
        "binary": np.where(signal > 0.3, "yes", "no"),
        "multiclass": np.array(["high", "low", "mid"])[np.digitize(signal, [-0.2, 0.8])],
        "regression": signal.round(3),
        "poisson": random.poisson(np.exp(signal / 2)),
    }[objective]
    return frame


def spread(frame, layout, folder, dataset="train", lacking=7):
    """Each silo gets its columns in its own row order, and lacks some ids that the others have."""
    sources = {}
    for place, (silo, columns) in enumerate(layout.items()):
        part = frame.drop(frame.index[place * lacking : (place + 1) * lacking])
        sources[silo] = {dataset: folder / f"{silo}-{dataset}.csv"}
        part = part[["id", *columns]].sample(frac=1, random_state=place)
        part.to_csv(sources[silo][dataset], index=False)
    return sources


def fit(spec, sources, home, data=None, **options):
    data = Vertical(**{"id": "id", "label": "y", "disclosure": "open", **(data or {})})
    return only_result(run_task(FitOpenTrees(data=data, spec=spec), sources, home, **options))


def score(sources, home, dataset="train", ids=None, **options):
    task = ScoreOpenTrees(model=MODEL, dataset=dataset, ids=ids and pack(ids))
    scores = only_result(run_task(task, sources, home, job_id="1" * 32, **options))
    return pd.DataFrame(scores.values, as_index(ids) if ids else scores.ids)


def only_result(results):
    assert [silo for silo, result in results.items() if result is not None] == ["bank"]
    return results["bank"]


def piece_of(silo, home):
    return Piece.model_validate_json((home / silo / "models" / f"{MODEL}.json").read_bytes())


class Pooled:
    """The local grower on the joined rows. Only the order of columns and levels, which settles
    ties, comes from the silos' pieces."""

    def __init__(self, spec, joined, silos, home, data=None):
        silos = ["bank", *(silo for silo in silos if silo != "bank")]
        self.features = [e.feature for silo in silos for e in piece_of(silo, home).encodings]
        self.data = data = Vertical(id="id", label="y", **(data or {}))
        held = held_out(read(joined, text=["id"]), data, spec.seed)
        self.holdout, joined = joined[held], pd.concat([joined[~held], joined[held]])
        numbered = list(enumerate(self.features))
        self.fitted = Fitted(
            spec,
            self.matrix(joined),
            joined.y if joined.y.dtype.kind in "if" else pd.factorize(joined.y, sort=True)[0],
            weight=joined[data.weight].to_numpy(float) if data.weight else None,
            offset=joined[data.offset].to_numpy() if data.offset else None,
            keys=id_keys(read(joined, text=["id"]), IdKey.of(data)),
            training=int((~held).sum()),
            levels={j: len(f.levels) for j, f in numbered if f.levels is not None},
            monotone={j: spec.monotone_constraints.get(f.name, 0) for j, f in numbered},
            min_rows=10,
        )

    def matrix(self, frame):
        def values(name, levels):
            if levels is None:
                return frame[name]
            return frame[name].map({level: code for code, level in enumerate(levels)})

        return np.column_stack([values(f.name, f.levels) for f in self.features]).astype(float)

    def predict(self, frame):
        offset = frame[self.data.offset].to_numpy() if self.data.offset else 0.0
        return self.fitted.predict(self.matrix(frame), offset).reshape(len(frame), -1)
