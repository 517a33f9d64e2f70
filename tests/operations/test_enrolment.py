"""Founding, joining, renewal and revocation."""

import datetime
import os
import shutil
import ssl

import pandas as pd
import pytest
from cryptography import x509
from deployment import Deployment, command, deployed, reissue, until

from unpooled.errors import PolicyError
from unpooled.party.certificates import Subject
from unpooled.wire.federation_pb2 import Empty

DAY = datetime.timedelta(days=1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    mask = os.umask(0)  # Privacy must not rest on the operator's own mask.
    try:
        with deployed(tmp_path_factory.mktemp("site"), {"bank": pd.DataFrame({"x": [1]})}) as site:
            yield site
    finally:
        os.umask(mask)


def members(site):
    return {member["name"]: member for member in site.run("coordinator", "members", "--json").json}


def datasets(site):
    return site.run("analyst", "datasets", "bank", "--json").json


def test_a_token_in_a_file_at_the_prompt_or_wrapped_by_mail_enrols(site):
    saved = site.home / "first.token"
    site.invite("silo", "first", "--out", saved)
    assert saved.stat().st_mode & 0o777 == 0o600
    assert members(site)["first"]["state"] == "invited"
    shown = site.run("first", "join", "--token", saved).text
    assert f'first = "{site.pin("first")}"' in shown

    token = site.invite("analyst", "second")
    assert token not in site.run("second", "join", stdin=f"{token}\n").text
    token = site.invite("silo", "third")
    site.run("third", "join", "--token", f" {token[:70]}\r\n{token[70:]}\n")
    for name in ("first", "second", "third"):
        assert (members(site)[name]["state"], members(site)[name]["pin"]) == (
            "active",
            site.pin(name),
        )
        assert site.config(name)["pins"] == {"coordinator": site.pin("coordinator")}


def test_only_its_owner_can_open_a_party_s_files_and_no_key_reaches_the_coordinator(site):
    assert datasets(site) == {"train": ""}
    for name in ("coordinator", "bank", "analyst"):
        assert site.folder(name).stat().st_mode & 0o777 == 0o700
        for file in ("identity.key", "tls.pem", "config.toml", "audit.jsonl", "audit.head"):
            assert (site.folder(name) / file).stat().st_mode & 0o777 == 0o600
    for file in ("authority.pem", "store.sqlite"):
        assert (site.folder("coordinator") / file).stat().st_mode & 0o777 == 0o600
    held = b"".join(p.read_bytes() for p in site.folder("coordinator").glob("*") if p.is_file())
    secret = (site.folder("bank") / "identity.key").read_bytes()
    tls_key = (site.folder("bank") / "tls.pem").read_bytes().splitlines()[2]
    assert not any(key in held for key in (secret, secret.hex().encode(), tls_key))


def test_mistakes_with_tokens_say_what_to_do_and_spend_nothing(site):
    def error(program, folder, token):
        return command(program, "join", site.home / folder, "--token", token, check=False).error

    replaced, token = site.invite("silo", "fourth"), site.invite("silo", "fourth")
    assert "used, replaced or revoked" in error("silo", "fourth", replaced)
    for cut in (token[:-9], token[:-2], token[:400], "missing.token", ""):
        assert "no whole token" in error("silo", "fourth", cut)
    assert "Use `unpooled-silo join`" in error("analyst", "fourth", token)
    assert "already holds a party" in error("silo", "bank", token)
    assert "expired" in error("silo", "late", site.invite("silo", "late", "--hours", "0"))
    site.run("fourth", "join", "--token", token)
    assert "used, replaced or revoked" in error("silo", "fifth", token)


@pytest.mark.parametrize("name", ["bank", "BANK", "coordinator", "../up"])
def test_a_name_that_is_taken_or_unsafe_cannot_be_invited(site, name):
    assert site.run("coordinator", "invite", "silo", name, check=False).code == 1
    assert members(site)["bank"]["state"] == "active"


@pytest.mark.parametrize("address", ["example.org", "0.0.0.0:7443", "https://a.org:1", 'a"b:1'])
def test_an_address_that_nobody_can_dial_founds_nothing(tmp_path, address):
    result = command("coordinator", "init", tmp_path / "new", address, check=False)
    assert "host:port" in result.error or "nobody can dial" in result.error
    assert not (tmp_path / "new").exists()


def test_a_join_that_cannot_get_through_says_why_and_can_be_repeated(tmp_path):
    site = Deployment(tmp_path)
    token = site.invite("silo", "bank")
    assert "refuses the connection" in site.run("bank", "join", "--token", token, check=False).error
    assert "already holds" in site.run("coordinator", "init", site.address, check=False).error
    assert members(site)["bank"]["state"] == "invited"
    assert not (site.folder("bank") / "config.toml").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_does_not_write_into_another_user_s_folder(site, tmp_path):
    folder = shutil.copytree(site.folder("bank"), tmp_path / "bank")
    os.chown(folder / "identity.key", 12345, -1)
    assert "sudo -u '#12345'" in command("silo", "pending", folder, check=False).error


def test_an_analyst_renews_at_its_next_command(site):
    old = reissue(site, "analyst", 10 * DAY)
    site.run("analyst", "silos")
    new = site.party("analyst").credential()
    assert new.time_left > 360 * DAY
    assert new.key.public_key() != old.key.public_key()
    assert Subject.of(new.certificate) == Subject.of(old.certificate)
    assert len(site.audit("analyst", "renewed")) == 1
    assert datasets(site) == {"train": ""}


def test_a_silo_renews_while_it_runs(site):
    site.kill("bank")
    site.start("bank", prelude="import silo.agent; silo.agent._UPKEEP_SECONDS = 0.1")
    mark = len(site.log("bank"))
    reissue(site, "bank", 10 * DAY)
    site.await_log("bank", "connected", mark)
    assert site.party("bank").credential().time_left > 360 * DAY
    assert len(site.audit("bank", "renewed")) == 1
    assert "bank" in [entry["name"] for entry in site.audit("coordinator", "renewed")]
    assert datasets(site) == {"train": ""}


def test_the_coordinator_renews_while_it_runs(site):
    def served():
        host, port = site.address.split(":")
        pem = ssl.get_server_certificate((host, int(port)))
        probe = site.party("coordinator").credential().certificate
        return x509.load_pem_x509_certificate(pem.encode()).serial_number, probe.serial_number

    assert served() == served()
    site.kill("coordinator")
    due = site.home / "due"
    site.start(
        "coordinator",
        prelude="import os; from unpooled.party.certificates import Credential\n"
        f"Credential.is_due = property(lambda _: os.path.exists({str(due)!r}))",
    )
    until(lambda: "bank" in site.connected())
    before, connections = served(), len(site.audit("coordinator", "connected"))
    due.touch()
    served()
    due.unlink()
    assert not set(served()) & set(before)
    assert datasets(site) == {"train": ""}
    assert len(site.audit("coordinator", "connected")) == connections


def test_revocation_drops_a_connected_silo_which_may_join_again(site):
    old, config = site.party("bank").connect(), site.config("bank")
    site.run("coordinator", "revoke", "bank")
    assert site.processes["bank"].wait(100) == PolicyError.exit_code
    (last_word,) = (line for line in site.log("bank") if line.get("level") == "CRITICAL")
    assert "revoked" in last_word["message"]
    assert "bank" not in site.connected()
    assert members(site)["bank"]["state"] == "revoked"

    site.kill("bank")
    site.join("silo", "bank")
    site.start("bank")
    assert site.config("bank") == config
    assert datasets(site) == {"train": ""}
    with old, pytest.raises(PolicyError, match="revoked"):
        old.call("ListMembers", Empty())
    events = [e["event"] for e in site.audit("coordinator") if e.get("name") == "bank"]
    assert events[-3:] == ["revoked", "invited", "enrolled"]
    command("analyst", "audit", "verify", *map(site.folder, ("bank", "analyst", "coordinator")))


def test_a_new_database_does_not_undo_a_revocation(site):
    site.join("analyst", "former")
    site.run("coordinator", "revoke", "former")
    site.kill("coordinator")
    site.configure("coordinator", database="sqlite:///other.sqlite")
    site.start("coordinator")
    assert "does not know former" in site.run("former", "silos", check=False).error
    assert (site.folder("coordinator") / "other.sqlite").exists()
