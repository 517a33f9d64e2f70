"""Averaging over real processes goes on without a silo that is killed or frozen."""

import signal

import pandas as pd
import pytest
from arena import TABLES
from deployment import ANALYST, until
from faults import await_hold, cue, leftovers, rigged

from unpooled import FedSGD, Horizontal, LinearModel
from unpooled.errors import PolicyError
from unpooled.party.folder import COORDINATOR
from unpooled.wire import federation_pb2 as pb

ROWS = pd.concat([tables["own"] for tables in TABLES.values()])
SILOS = {silo: ROWS[place::4] for place, silo in enumerate("abcd")}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("dropouts")
    with rigged(home, SILOS, grace_seconds=200) as site, site.analyst() as site.federation:
        yield site


def submit(site, deadline=600):
    for silo in SILOS.keys() - site.processes.keys():
        site.start(silo)
    strategy = FedSGD(rounds=20, deadline=deadline)
    data = Horizontal(label="y", holdout=0.2)
    return site.federation.submit(LinearModel("binary"), data, strategy=strategy)


def silos_by_round(site, job):
    model = site.federation.fetch(job)
    assert model.metrics["auc"] > 0.8
    return model.history["silos"]


def left_out(site, party, job):
    return {silo for entry in site.audit(party, "left_out", job.id) for silo in entry["silos"]}


def test_a_killed_silo_stops_no_one(site):
    with cue(site, "hold-round", "d"):
        job = submit(site)
        await_hold(site, "d")
        site.kill("d")
    assert silos_by_round(site, job) == [4, 4] + [3] * 18
    assert len(site.audit(COORDINATOR, "attempted", job.id)) == 1
    assert [left_out(site, party, job) for party in (ANALYST, COORDINATOR, "a")] == [{"d"}] * 3
    site.verify()


def test_a_paused_job_keeps_its_progress_and_a_rejection_ends_it(site):
    with cue(site, "hold-round", "d"):
        job = submit(site)
        await_hold(site, "d")
        until(lambda: job.status().done)
        with site.party("d").connect() as connection:
            attempt = site.audit("d", "accepted", job.id)[-1]["attempt"]
            connection.call("Stop", pb.Ending(attempt=attempt, state="paused"))
        until(lambda: job.status().state == "paused")
    assert 0 < job.status().done < job.status().total == 20
    site.run("d", "reject", job.id)
    job.resume()
    with pytest.raises(PolicyError, match=r"^d: Its operator rejected"):
        job.wait()


def test_a_frozen_silo_stops_no_one(site):
    with cue(site, "hold-round", "d"):
        job = submit(site, deadline=2)
        await_hold(site, "d")
        site.processes["d"].send_signal(signal.SIGSTOP)
    assert silos_by_round(site, job)[-1] == 3
    site.processes["d"].send_signal(signal.SIGCONT)
    until(lambda: not leftovers(site))
    site.verify()


def test_a_silo_that_comes_back_rejoins(site):
    with cue(site, "hold-round", "c", "d"):
        job = submit(site)
        await_hold(site, "d")
        site.kill("d")
        site.start("d")
        until(lambda: site.audit(COORDINATOR, "interrupted", job.id))
    assert silos_by_round(site, job) == [4] * 20
    assert (site.folder("d") / "models" / f"{job.id}.json").exists()


def test_a_restarted_coordinator_goes_on_without_a_lost_silo(site):
    with cue(site, "hold-round", "d"):
        job = submit(site)
        await_hold(site, "d")
        site.kill(COORDINATOR)
        site.kill("d")
    site.start(COORDINATOR)
    assert silos_by_round(site, job)[-1] == 3
    assert left_out(site, "a", job) == {"d"}
    site.verify()
