"""What several parties' logs show together."""

import shutil

import pytest
from audit_logs import SILOS, TASK, Logs, flow

from unpooled.errors import AuditError
from unpooled.party.audit.log import AuditLog, Head
from unpooled.party.audit.verify import verify
from unpooled.party.identity import Identity


@pytest.fixture
def logs(tmp_path):
    logs = Logs(tmp_path / "home")
    logs.run("one")
    return logs


def fault(*paths):
    with pytest.raises(AuditError) as caught:
        verify(paths)
    return str(caught.value)


def caveats(*paths):
    return " ".join(caveat for log in verify(paths) for caveat in log.caveats)


def test_honest_logs_agree_and_say_how_far_each_is_vouched_for(logs):
    found = {log.party: (len(log.digests), log.countersigned) for log in verify([logs.home])}
    assert found == {"analyst": (4, 2), "bank": (6, 6), "bureau": (8, 8), "coordinator": (4, 0)}
    assert "bureau, whose log was not given" in caveats(logs.home / "bank")


def test_a_party_that_cuts_its_log_and_head_file_is_caught_by_the_others(logs):
    logs.cut("bank", 5)
    verify([logs.home / "bank"])
    assert "ends at entry 5, but analyst countersigned its entry 6" in fault(logs.home)


@pytest.mark.parametrize(("kept", "where"), [(2, "1 to 4"), (4, "5 to 8"), (7, "5 to 8")])
def test_a_rewrite_with_the_partys_own_key_is_placed_between_two_heads(logs, kept, where):
    logs.cut("bureau", kept)
    for _ in range(8):
        logs["bureau"].record("noted")
    verify([logs.home / "bureau"])
    assert "bureau/audit.jsonl was rewritten" in fault(logs.home)
    assert f"first bad entry is one of {where}" in fault(logs.home)


def test_an_older_copy_is_harmless_and_names_a_rewritten_entry_exactly(logs, tmp_path):
    copy = shutil.copy(logs["bank"].path, tmp_path / "bank.jsonl")
    logs.run("two")
    assert len(verify([copy, logs.home, logs.home / "bank"])) == 4
    logs.cut("bank", 4)
    logs["bank"].record("noted")
    assert "differ from entry 5 on" in fault(copy, logs.home / "bank")


def test_deleting_both_the_log_and_its_head_file_is_caught(logs):
    for file in (logs.home / "bank").glob("audit.*"):
        file.unlink()
    assert "bank holds no audit log" in fault(logs.home)
    logs["bank"].record("started")
    assert "bank/audit.jsonl was cut" in fault(logs.home)


@pytest.mark.parametrize("witness", ["analyst", "bureau"])
@pytest.mark.parametrize("entry", [-1, 3, 99])
def test_a_witness_that_invents_a_head_is_blamed_itself(logs, witness, entry):
    head = Head(party="bank", entry=entry, digest="0" * 64)
    signature = logs.keys[witness].sign(*head.statement()).hex()
    line = logs[witness].countersign(None, [head.model_copy(update={"signature": signature})]).entry
    assert fault(logs.home).startswith(f"{logs[witness].path}: line {line} is the first bad entry")


def test_a_signed_entry_of_the_wrong_shape_is_its_writers_fault(logs):
    line = logs["bureau"].record("countersigned", heads=7).entry
    assert fault(logs.home).startswith(f"{logs['bureau'].path}: line {line} is the first bad")


def test_two_federations_are_told_apart(logs, tmp_path):
    twin = Logs(tmp_path / "twin")
    twin.run("one")
    other = Logs(tmp_path / "other", ["coordinator", "clinic"])
    for paths in [
        (logs.home, twin.home),
        (logs.home / "bank", twin.home / "bureau"),
        (logs.home / "analyst", twin.home / "bank"),
        (logs.home / "bank", other.home / "clinic"),
    ]:
        assert "from different federations" in fault(*paths)


def test_a_new_key_counts_only_if_a_partner_pinned_it(logs, tmp_path):
    old = (logs.home / "bank").rename(tmp_path / "old")
    logs.keys["bank"] = Identity.load_or_create(logs.home / "bank" / "key")
    logs["bank"] = AuditLog(logs["bank"].path, "bank", logs.keys["bank"])
    logs.configure("bank")
    assert "did not sign" in fault(logs.home)
    logs.configure("bureau")
    logs.run("two")
    assert "a log under another key" in caveats(logs.home)
    assert len(verify([logs.home, old])) == 5


@pytest.mark.parametrize(
    ("what", "terms"),
    [
        ("analyst", {"analyst": "mallory"}),
        ("silos", {"silos": [*SILOS, "insurer"]}),
        ("spec", {"task": TASK | {"kind": "align"}}),
    ],
)
def test_different_terms_are_a_fault_if_the_job_went_ahead(logs, what, terms):
    logs.submit("stopped")
    logs.accept("bureau", "stopped", **terms)
    assert f"{what} of job stopped" in caveats(logs.home)
    logs.run("two", bureau=terms)
    assert f"disagree on the {what} of job two" in fault(logs.home)


def test_a_refused_replay_with_other_terms_is_no_fault(logs):
    logs["bank"].record("requested", "one", attempt="2", analyst="mallory", silos=SILOS, task={})
    logs["bank"].record("refused", "one", analyst="mallory", reason="It has run this before.")
    assert "disagree" not in caveats(logs.home)


@pytest.mark.parametrize("more", [{"messages": 3}, {"size": 1501}])
def test_nobody_receives_more_than_was_sent(logs, more):
    logs.run("less", received=flow("received", "bureau", 1, 700))
    verify([logs.home])
    logs.run("more", received=flow("received", "bureau", **more))
    assert "Tags messages of job more: bureau says it sent 2 of 1,500 bytes" in fault(logs.home)


def test_traffic_is_compared_only_within_one_attempt(logs):
    logs["bank"].record("finished", "one", attempt="2", traffic=[flow("received", "bureau", 9)])
    verify([logs.home])
    logs["bureau"].record("finished", "one", attempt="2", traffic=[])
    assert "bureau says it sent 0" in fault(logs.home)
