"""Uneven silos in one process, and what can be made to go wrong at them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from mixed_tables import mixed
from sklearn.metrics import log_loss

from unpooled import Ditto, FedAvg, FedSGD, Horizontal, LinearModel, NeuralNetwork, Vertical
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.simulation import Fault, Simulation, split

TABLE = mixed("binary", 3000)
DATA = Horizontal(label="y")


def whole(datasets):
    return pd.concat(datasets.values())


@pytest.mark.parametrize(
    "settings",
    [{}, {"sizes": 2}, {"skew": "y", "alpha": 0.001}, {"skew": "age", "sizes": 1}, {"test": 0}],
)
def test_a_split_deals_each_row_once_and_follows_its_seed(settings):
    silos, again, other = (split(TABLE, 20, seed=seed, **settings) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(pd.concat(map(whole, silos.values())).sort_index(), TABLE)
    assert min(len(whole(silo)) for silo in silos.values()) >= 40
    assert whole(silos["s07"]).equals(whole(again["s07"]))
    assert not whole(silos["s07"]).equals(whole(other["s07"]))


def test_each_kind_of_split_is_uneven_in_its_own_way():
    def unevenness(**settings):
        silos = list(map(whole, split(TABLE, 10, least=10, **settings).values()))
        sizes = [len(silo) for silo in silos]
        return np.std([(silo.y == "yes").mean() for silo in silos]), max(sizes) / min(sizes)

    even, skewed, sized = unevenness(), unevenness(skew="y"), unevenness(sizes=1)
    assert even[0] < 0.05 < 0.2 < skewed[0]
    assert even[1] < 1.5 < 4 < sized[1]
    wards = split(TABLE, by="ward")
    assert list(wards) == list("uvwxyz")
    assert whole(wards["w"]).sort_index().equals(TABLE[TABLE.ward == "w"].drop(columns="ward"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "number of silos"),
        ({"silos": 3, "by": "ward"}, "either"),
        ({"silos": 101}, "100"),
        ({"silos": 99}, "too few"),
        ({"by": "Ward"}, "Did you mean 'ward'"),
        ({"by": "age"}, "up to 100 values"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(settings, words):
    with pytest.raises((SpecError, DataError), match=words):
        split(TABLE, **settings)


def test_no_silo_is_left_without_a_row_to_test_or_train_on():
    table = TABLE[:5].assign(site=list("aabbb"))
    assert [len(silo["test"]) for silo in split(table, by="site").values()] == [1, 1]
    with pytest.raises(DataError, match="Silo a has one row"):
        split(table[1:], by="site")


def test_a_network_from_elsewhere_can_be_evaluated():
    silos = split(TABLE[:600], 3)
    with Simulation(silos) as first, Simulation(silos) as second:
        model = first.fit(NeuralNetwork("binary"), DATA, strategy=FedAvg(rounds=10, epochs=1))
        kept, sent = (each.evaluate(model, "test", alone=None) for each in (first, second))
    assert sent.metrics == kept.metrics


def test_many_silos_give_the_pooled_model():
    table = TABLE[["age", "visits", "y"]]
    with Simulation(split(table, 12, skew="y", sizes=1, test=0)) as simulation:
        model = simulation.fit(LinearModel("binary"), DATA)
    truth = sm.Logit(table.y == "yes", sm.add_constant(table[["age", "visits"]])).fit(disp=False)
    np.testing.assert_allclose(model.summary().coef, truth.params, rtol=1e-6)
    with pytest.raises(SpecError, match="closed"):
        simulation.describe(DATA)


def test_poisoned_rows_are_those_that_train_at_the_chosen_silos():
    silos = split(TABLE[["age", "visits", "y"]], 4)
    faults = [Fault("s00", flip="y"), Fault("s01", backdoor={"visits": 50, "y": "yes"}, share=0.2)]
    with Simulation(silos, faults) as simulation:
        model = simulation.fit(LinearModel("binary"), DATA)
        found = simulation.evaluate(model, "test", alone="linear", by_silo=True)
    alone = found.by_silo().xs("auc", level="metric").alone
    assert alone["s00"] < 0.3 < 0.7 < alone["s02"]
    assert (silos["s01"]["train"].visits < 50).all()
    healthy = TABLE[TABLE.y == "no"]
    assert (
        model.predict(healthy).mean() < 0.5 < 0.95 < model.predict(healthy.assign(visits=50)).mean()
    )


def test_scaled_updates_and_dropouts_come_from_the_chosen_silos():
    silos = split(TABLE[:600], 5)

    def fit(strategy, *faults):
        with Simulation(silos, faults) as simulation:
            return simulation.fit(LinearModel("binary"), DATA, strategy=strategy)

    once = FedSGD(rounds=1)
    start, honest, doubled = (
        fit(once, Fault(list(silos), scale=scale)).parameters for scale in (0, 1, 2)
    )
    assert np.abs(honest - start).max() > 0.01
    np.testing.assert_allclose(doubled - start, 2 * (honest - start), atol=1e-5)
    lossy = Fault("s00", dropout=1), Fault("s01", dropout=0.5)
    first, again = (fit(FedAvg(rounds=8, epochs=1), *lossy).history["silos"] for _ in range(2))
    assert first == again
    assert set(first) == {3, 4}
    for fault in (Fault("s00", scale=2), lossy[0]):
        with pytest.warns(UserWarning, match="no effect"):
            fit(None, fault)


def test_averaged_models_are_evaluated_beside_dittos_personal_ones():
    silos = split(TABLE, 3, skew="y", alpha=2, seed=1)
    with Simulation(silos) as simulation:
        model = simulation.fit(NeuralNetwork("binary"), DATA, strategy=Ditto(rounds=3, epochs=1))
        found = simulation.evaluate(model, "test", alone="linear", by_silo=True).by_silo()
        personal, test = simulation.personal(model)["s01"], silos["s01"]["test"]
    for how, own in (("together", model), ("personal", personal)):
        assert found[how]["s01", "log_loss"] == pytest.approx(log_loss(test.y, own.predict(test)))


def test_mistakes_and_refusals_name_the_silo():
    silos = split(TABLE, 3)
    with pytest.raises(SpecError, match="no silo 's3'"):
        Simulation(silos, [Fault("s3", scale=2)])
    with pytest.raises(SpecError, match="Two faults"):
        Simulation(silos, [Fault("s01", scale=2), Fault(["s00", "s01"], dropout=0.5)])
    strict = Simulation(silos, policy={"min_silos": 4})
    with strict, pytest.raises(PolicyError, match=r"^s0.: Its policy allows sums over 4"):
        strict.describe(DATA)
    with Simulation(silos) as simulation:
        with pytest.raises(SpecError, match="no dataset 'new'"):
            simulation.describe(Horizontal("new"))
        with pytest.raises(SpecError, match="horizontal jobs only"):
            simulation.align(Vertical(id="id"))
        with pytest.raises(SpecError, match="no coordinator"):
            simulation.jobs()
