"""k-FED, against scikit-learn's KMeans on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from horizontal_support import run, spread
from mixed_tables import mixed
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import StandardScaler
from support import Transcripts

import unpooled
from horizontal.clustering import Centroids
from unpooled import Horizontal, LinearModel
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.policy import Policy
from unpooled.simulation import Simulation, split
from unpooled.specs.summaries import Clustering
from unpooled.tasks.horizontal import Cluster

CONSENT = Policy(disclosures=("centroids",))


def test_separated_clusters_are_the_pooled_ones(tmp_path):
    points, truth = make_blobs(1500, 6, centers=6, cluster_std=0.5, random_state=1)
    table = pd.DataFrame(points * [1, 10, 100, 1, 1, 1], columns=list("abcdef")).assign(y=truth)
    with Simulation(split(table, 5, skew="y", least=100, test=0)) as simulation:
        simulation.cluster(Horizontal(label="y"), 6).save(tmp_path / "clusters.json")
    model, table = unpooled.load(tmp_path / "clusters.json"), table.drop(columns="y")
    pooled = KMeans(6, n_init=10, random_state=0).fit(StandardScaler().fit_transform(table))
    assigned = model.predict(table)
    assert adjusted_rand_score(assigned, pooled.labels_) == 1
    assert sum(model.sizes) == 1500
    off = (model.summary().T - table.groupby(assigned).mean()) / table.std()
    assert off.abs().max(axis=None) < 0.25  # a silo's few rows of one cluster join another


def test_overlapping_rows_with_gaps_and_levels_cost_nearly_what_pooling_does():
    table = mixed("binary", 1500)
    task = Cluster(spec=Clustering(clusters=4, local=12), data=Horizontal(label="y"))
    assigned = run(task, spread(table, seed=3), policy=CONSENT).predict(table)
    numbers = np.nan_to_num(StandardScaler().fit_transform(table[["age", "dose", "visits"]]))
    points = pd.DataFrame(np.c_[numbers, pd.get_dummies(table.ward)])
    cost = np.square(points - points.groupby(assigned).transform("mean")).sum(axis=None)
    assert cost < 1.03 * KMeans(4, n_init=10, random_state=0).fit(points).inertia_


def test_no_centroid_leaves_without_consent_or_on_few_rows():
    table = mixed("binary", 300).assign(rare=np.nan)
    table.loc[0, "age"] = 1e6
    table.loc[table.index[[5, *range(100, 300)]], "rare"] = np.sin(np.arange(201) + 1)
    tables = {f"s{at}": table[100 * at : 100 * at + 100] for at in range(3)}
    task, seen = Cluster(spec=Clustering(clusters=8), data=Horizontal()), Transcripts()
    run(task, tables, policy=Policy(disclosures=("centroids", "site_terms")), observe=seen)
    shown = seen.received("coordinator", Centroids)
    assert [each.rows.sum() for each in shown] == [100] * 3
    assert min(each.rows.min() for each in shown) >= 10
    assert not shown[0].points[:, 2].any()  # its one value of "rare"
    with pytest.raises(PolicyError, match="centroids"):
        run(task, spread(mixed("binary", 300), seed=3))
    with pytest.raises(DataError, match="too few rows for a centroid"):
        run(task, spread(mixed("binary", 300), seed=3) | {"s3": mixed("binary", 9)}, policy=CONSENT)


def test_groups_of_silos_are_large_enough_to_train_and_need_a_new_roster():
    silos = {f"s{at}": mixed("binary", 120, at).drop(columns="ward") for at in range(9)}
    for name, shift in zip(silos, [0, 4, 0, 4, 0, 4, 0, 4, 9], strict=True):
        silos[name].age += shift
    data = Horizontal(label="y")
    with Simulation(silos) as simulation:
        groups = simulation.cluster(data, 3, of="silos").groups
        assert groups == [("s1", "s3", "s5", "s7", "s8"), ("s0", "s2", "s4", "s6")]
        model = simulation.fit(LinearModel("binary"), Horizontal(label="y", silos=groups[1]))
        assert model.rows == 480
        with pytest.raises(SpecError, match="make no 4 groups"):
            simulation.cluster(data, 4, of="silos")
    with Simulation(silos, policy={"disclosures": ["centroids"]}) as simulation:
        simulation.cluster(data, 2, of="silos")
        with pytest.raises(PolicyError, match="new_roster"):
            simulation.fit(LinearModel("binary"), Horizontal(label="y", silos=groups[1]))
