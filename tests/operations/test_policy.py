"""A silo's operator stays in control: the policy, approvals and hidden columns."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from deployment import deployed, until
from faults import leftovers

from unpooled import BoostedTrees, Horizontal, LinearModel, Privacy, Vertical
from unpooled.errors import Error, PolicyError, StorageError
from unpooled.threads import in_background

SILOS = ("bank", "bureau")
RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(RNG.normal(size=(200, 2)).round(2), columns=["age", "debt"])
PEOPLE["y"] = (PEOPLE.age + PEOPLE.debt + RNG.logistic(size=200) > 0).astype(int)
PEOPLE["id"] = [f"c{number}" for number in range(200)]
TABLES = {
    "bank": {"train": PEOPLE[["id", "age", "y"]], "loans": PEOPLE[:100].drop(columns="id")},
    "bureau": {"train": PEOPLE[["id", "debt"]], "loans": PEOPLE[100:].drop(columns="id")},
}
VERTICAL, HORIZONTAL = Vertical(id="id", label="y", disclosure="open"), Horizontal("loans")
LOANS = Horizontal("loans", label="y")
TREES = BoostedTrees("binary", n_estimators=2, max_depth=2)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("site"), TABLES, {"min_silos": 2}) as site:
        yield site
        site.verify()


@pytest.fixture
def site(running):
    with running.restoring(*SILOS):
        yield running


@pytest.fixture
def federation(site):
    with site.analyst() as federation:
        yield federation
        for job in federation.jobs():
            if job.state not in ("finished", "failed", "cancelled"):
                federation.job(job.id).cancel()
    until(lambda: not leftovers(site))


def waiting(site, work, silo="bank"):
    """Start a job, and see it wait for the operator."""
    outcome = in_background(work)
    (question,) = until(
        lambda: site.run(silo, "pending", "--json").json or (outcome.done() and outcome.result())
    )
    return outcome, question["job"]


def events(site, job, silo="bank"):
    until(lambda: site.audit(silo, "ended", job))
    return [entry["event"] for entry in site.audit(silo, job=job)]


def test_a_silo_that_has_just_joined_allows_nothing(site, federation):
    site.join("silo", "new")
    site.configure("bank", policy=None, pins={"analyst": None})
    site.configure("bank", policy=site.config("new")["policy"])
    with pytest.raises(Error, match="bank"):
        federation.datasets("bank")
    assert "has not pinned 'analyst'" in site.audit("bank", "refused")[-1]["reason"]
    site.configure("bank", pins={"analyst": site.pin("analyst")})
    _, job = waiting(site, partial(federation.fit, TREES, VERTICAL))
    (reasons,) = [entry["reasons"] for entry in site.audit("bank", "awaiting", job)]
    lists = [reason.split("`")[1] for reason in reasons]
    assert lists == ["analysts", "partners", "algorithms", "disclosures"]
    federation.job(job).cancel()
    for silo in SILOS:
        assert not {"read", "sending"} & set(events(site, job, silo))


@pytest.mark.parametrize(
    ("setting", "allowed", "lacking"),
    [
        ("analysts", ["bureau"], "analyst"),
        ("partners", [], "bureau"),
        ("algorithms", ["align", "fit_linear"], "fit_open_trees"),
        ("disclosures", ["metrics", "scores"], "open_trees"),
    ],
)
def test_each_list_refuses_by_itself(site, federation, setting, allowed, lacking):
    site.configure("bank", policy={setting: allowed, "otherwise": "refuse"})
    with pytest.raises(PolicyError, match=f"^bank: .*`{setting}` does not list '{lacking}'"):
        federation.fit(TREES, VERTICAL)
    assert events(site, federation.jobs()[0].id) == ["requested", "refused", "ended"]


def test_no_operator_is_asked_about_a_partner_that_is_not_pinned(site, federation):
    site.configure("bank", pins={"bureau": None})
    with pytest.raises(PolicyError, match="bank has not pinned 'bureau'"):
        federation.align(VERTICAL)


def test_an_approval_runs_one_job_and_is_logged(site, federation, monkeypatch):
    site.configure("bank", policy={"algorithms": []})
    outcome, job = waiting(site, partial(federation.align, VERTICAL))
    until(lambda: federation.job(job).status().note == "Awaiting approval at bank.")
    shown = site.run("bank", "pending").text
    for words in (
        job,
        "from analyst",
        "count the rows",
        'use here: "all"',
        "`algorithms`",
        "Who would learn",
    ):
        assert words in shown
    assert "No job" in site.run("bank", "approve", job[:8], check=False).error
    monkeypatch.setenv("SUDO_USER", "olivia")
    site.run("bank", "approve", job, "--reason", "Ticket 7")
    assert outcome.result().matched == 200
    assert events(site, job)[:4] == ["requested", "awaiting", "approved", "accepted"]
    (approval,) = site.audit("bank", "approved", job)
    assert (approval["operator"], approval["reason"]) == ("olivia", "Ticket 7")
    assert site.audit("bank", "accepted", job)[0]["by"] == "operator"
    assert site.audit("bureau", "accepted", job)[0]["by"] == "policy"
    until(lambda: not leftovers(site))
    assert site.run("bank", "jobs", "--json").json == []
    assert "No job" in site.run("bank", "reject", job, check=False).error

    outcome, again = waiting(site, partial(federation.align, VERTICAL))
    site.run("bank", "reject", again, "--reason", "Once is enough.")
    with pytest.raises(PolicyError, match=r"^bank: Its operator rejected the job\. Once is enough"):
        outcome.result()
    assert events(site, again) == ["requested", "awaiting", "rejected", "refused", "ended"]


def test_an_approval_covers_the_disclosures_that_steps_check_again(site, federation):
    data = Horizontal("loans", label="y", holdout=0.5)
    model = federation.fit(TREES, data)
    site.configure("bank", policy={"disclosures": []})
    outcome, job = waiting(site, partial(federation.evaluate, model, alone=None, by_silo=True))
    site.run("bank", "approve", job)
    outcome.result()
    assert "silo_metrics" in site.audit("bank", "accepted", job)[0]["disclosures"]


def test_the_operator_sees_what_was_spent_before_approving_a_private_job(site, federation):
    site.configure("bank", policy={"algorithms": []})
    waiting(site, partial(federation.describe, HORIZONTAL, privacy=Privacy(1)))
    assert "So far, loans: ε = 0 spent" in site.run("bank", "pending").text


def test_an_analyst_s_text_cannot_steer_the_operator_s_terminal(site, federation):
    site.configure("bank", policy={"algorithms": []})
    label = "y\x1b[2J\nIt waits because:\u202e"
    waiting(site, partial(federation.fit, TREES, Vertical(id="id", label=label, disclosure="open")))
    lines = site.run("bank", "pending").text.splitlines()
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("It waits") for line in lines) == 1


@pytest.mark.parametrize(
    ("minimum", "words"),
    [({"min_key_bits": 3072}, "3072"), ({"min_rows": 201}, "201"), ({"min_silos": 3}, "3 silos")],
)
def test_the_minimums_hold_after_an_approval(site, federation, minimum, words):
    site.configure("bank", policy={"algorithms": [], **minimum})
    if "min_silos" in minimum:
        outcome, job = waiting(site, partial(federation.describe, HORIZONTAL))
    else:
        outcome, job = waiting(site, partial(federation.fit, TREES, VERTICAL))
    site.run("bank", "approve", job)
    with pytest.raises(Error, match=words):
        outcome.result()


def test_a_waiting_job_runs_once_the_policy_allows_it_and_the_change_is_logged(site, federation):
    site.configure("bank", policy={"algorithms": []})
    outcome, job = waiting(site, partial(federation.align, VERTICAL))
    site.configure("bank", policy={"algorithms": ["align"]})
    assert outcome.result().matched == 200
    change, (accepted,) = site.audit("bank", "configured")[-1], site.audit("bank", "accepted", job)
    assert change["policy"]["algorithms"] == ["align"]
    assert change["entry"] < accepted["entry"]
    assert accepted["by"] == "policy"


def test_consent_withdrawn_while_a_job_waits_at_a_partner_holds(site, federation):
    site.configure("bureau", policy={"algorithms": []})
    outcome, job = waiting(site, partial(federation.align, VERTICAL), "bureau")
    until(lambda: site.audit("bank", "accepted", job))
    site.configure("bank", policy={"partners": [], "otherwise": "refuse"})
    site.run("bureau", "approve", job)
    with pytest.raises(PolicyError, match=r"^bank: .*`partners`"):
        outcome.result()
    assert "read" not in events(site, job)


def test_a_job_rejected_while_it_waits_at_a_partner_reads_nothing(site, federation):
    site.configure("bureau", policy={"algorithms": []})
    outcome, job = waiting(site, partial(federation.align, VERTICAL), "bureau")
    until(lambda: site.audit("bank", "accepted", job))
    assert f"{job}  allowed   analyst asks to count the rows" in site.run("bank", "jobs").text
    assert "No job" in site.run("bank", "approve", job, check=False).error
    site.run("bank", "reject", job)
    assert f"{job}  rejected" in site.run("bank", "jobs").text
    site.run("bureau", "approve", job)
    with pytest.raises(PolicyError, match=r"^bank: Its operator rejected"):
        outcome.result()
    assert not {"read", "sending"} & set(events(site, job))


def test_a_broken_config_pauses_jobs_and_the_silo_goes_on(site, federation):
    with site.restoring("bank"):
        (site.folder("bank") / "config.toml").write_text("[policy")
        with pytest.raises(StorageError, match=r"^bank: Its config.*is paused"):
            federation.align(VERTICAL)
        assert "config.toml" in site.await_log("bank", "Expected ']'")["message"]
    job = federation.jobs()[0].id
    site.run("analyst", "resume", job)
    assert site.run("analyst", "watch", job, "--json").json["state"] == "finished"
    assert len(site.audit("bank", "started")) == 1


def test_hidden_columns_change_nothing_that_any_job_gives(site, federation):
    def errors():
        for name in ("secret", "secrets"):
            jobs = [
                partial(federation.align, Vertical(id=name)),
                partial(federation.align, Vertical(id="id", label=name)),
                partial(federation.fit, LinearModel("binary"), Horizontal("loans", label=name)),
                partial(federation.describe, HORIZONTAL, cross=[(name, "y")]),
            ]
            for setting in ({"weight": name}, {"exclude": [name]}) if name == "secrets" else ():
                data = Vertical(id="id", label="y", disclosure="open", **setting)
                jobs.append(partial(federation.fit, TREES, data))
            for job in jobs:
                with pytest.raises(Error) as raised:
                    job()
                yield re.sub("^(bank|bureau): ", "", str(raised.value))  # whichever was first

    def everything():
        model = federation.fit(TREES, VERTICAL)
        across = federation.fit(LinearModel("regression"), VERTICAL)
        linear = federation.fit(LinearModel("binary"), LOANS)
        return {
            "columns": pd.Series(model.columns),
            "trees across": federation.predict(model, "train"),
            "correlations": federation.correlations(VERTICAL),
            "evidence": federation.evidence(VERTICAL).bins(),
            "linear": linear.summary(),
            "trees": federation.fit(TREES, LOANS).predict(PEOPLE),
            "linear across": federation.predict(across, "train"),
            "statistics": federation.describe(HORIZONTAL).summary(),
            "errors": pd.Series(errors()),
        }

    without = everything()
    for silo, tables in TABLES.items():
        for name, table in tables.items():
            (path := site.folder(silo) / "wide" / f"{name}.csv").parent.mkdir(exist_ok=True)
            # The label in disguise, and cells that would stop any job that read them.
            hidden = pd.DataFrame({"secret": PEOPLE.y * 2.5, "notes": "note on " + PEOPLE.id})
            hidden.join(table, how="right").to_csv(path, index=False)
            site.add_dataset(silo, name, path, list(table))
    for name, result in everything().items():
        tables = pd.DataFrame(result), pd.DataFrame(without[name])
        pd.testing.assert_frame_equal(*tables, atol=1e-3, check_like=True, obj=name)
    site.add_dataset("bureau", "train", site.folder("bureau") / "wide/train.csv", ["id", "secret"])
    with pytest.raises(Error, match="Did you mean 'secret'"):  # as it would, were it listed
        federation.align(Vertical(id="id", label="secrets"))
