"""The manual's own commands and files, with each party on a network of its own."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import tomli_w
from deployment import command, until

import unpooled
from unpooled.party.config import CoordinatorConfig, Dataset, SiloConfig
from unpooled.policy import Policy

ROOT = Path(__file__).resolve().parents[2]
COORDINATOR_IP, PROXY_IP = "192.0.2.1", "192.0.2.2"  # reserved for documentation
SILOS = ("bank", "bureau", "insurer")
IPS = {name: f"198.51.100.{number}" for number, name in enumerate((*SILOS, "ana"), 1)}
PROXY = f"""
import asyncio

async def pipe(reader, writer):
    while data := await reader.read(1 << 16):
        writer.write(data)
        await writer.drain()
    writer.close()

async def tunnel(reader, writer):
    if (await reader.readuntil(b"\\r\\n\\r\\n")).startswith(b"CONNECT {COORDINATOR_IP}:7443 "):
        far_reader, far_writer = await asyncio.open_connection("{COORDINATOR_IP}", 7443)
        writer.write(b"HTTP/1.1 200 OK\\r\\n\\r\\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

async def main():
    server = await asyncio.start_server(tunnel, "{PROXY_IP}", 3128)
    print("listening", flush=True)
    await server.serve_forever()

asyncio.run(main())
"""


def blocks(heading, language, page="deployment.md"):
    text = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    text = text.replace("unpooled.example.org", COORDINATOR_IP)
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def commands(heading):
    return "".join(blocks(heading, "sh")).splitlines()


class Machine:
    """A folder and a network namespace, which has no name and ends with its last process."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        folder.mkdir()
        self.env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        holder = self._popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], subprocess.PIPE)
        holder.stdout.readline()
        self.pid, self.namespace = holder.pid, Path(f"/proc/{holder.pid}/ns/net").readlink()
        assert self.namespace != Path("/proc/self/ns/net").readlink()
        self.run("ip link set lo up")

    def begin(self, line, out=subprocess.PIPE):
        return self._popen(["nsenter", "-t", str(self.pid), "-n", *shlex.split(line)], out)

    def run(self, line, code=0):
        return ended(self.begin(line), code)

    def serve(self, line):
        """Gives a function that waits for a word in its log."""
        with (path := self.folder / f"{len(line)}.log").open("w") as log:
            server = self.begin(line, log)

        def has(word):
            assert server.poll() is None, path.read_text()
            return word in path.read_text()

        return lambda word: until(lambda: has(word))

    def _popen(self, arguments, out):
        streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(arguments, cwd=self.folder, env=self.env, text=True, **streams)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process


def ended(process, code=0):
    output = process.communicate()[0]
    assert process.returncode == code, output
    return output


@pytest.fixture
def machines(tmp_path):
    """Each member has a wire to the coordinator, and the insurer a route to the proxy alone."""
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip", "ss")))
    if not tools or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("network namespaces cannot be made here")
    with ExitStack() as cleanup:
        made = {name: Machine(tmp_path / name, cleanup) for name in ("coordinator", *IPS)}
        hub = made["coordinator"]
        for name, own in IPS.items():
            far = PROXY_IP if name == "insurer" else COORDINATOR_IP
            hub.run(f"ip link add {name} type veth peer name wire netns {made[name].pid}")
            for machine, wire, near, peer in (
                (hub, name, far, own),
                (made[name], "wire", own, far),
            ):
                machine.run(f"ip address add {near} peer {peer} dev {wire}")
                machine.run(f"ip link set {wire} up")
        yield made
    left = subprocess.run("readlink /proc/*/ns/net", shell=True, capture_output=True, text=True)
    assert not {str(machine.namespace) for machine in made.values()} & set(left.stdout.split())


def fill_in(config, example, pins, **more):
    settings = tomllib.loads(config.read_text())
    example = tomllib.loads(example)
    for table, values in {**example, **more, "pins": pins}.items():
        settings[table] = {**settings.get(table, {}), **example.get(table, {}), **values}
    config.write_text(tomli_w.dumps(settings))


def test_parties_behind_firewalls_join_and_train_by_the_manual(machines):
    hub, ana = machines["coordinator"], machines["ana"]
    init, run, invite_silo, invite_analyst = commands("Found a federation")
    join, doctor, run_silo = commands("Join as a silo")
    join_analyst, doctor_analyst, *fits = commands("Join as an analyst")

    hub.run(init)
    logged = hub.serve(f"{run} --tethered")
    invitations = [invite_analyst, *(invite_silo.replace("bank", silo) for silo in SILOS)]
    list(map(ended, [hub.begin(line) for line in invitations]))
    logged("listening")
    for name in IPS:
        shutil.move(hub.folder / f"{name}.token", machines[name].folder)

    # The insurer's firewall lets nothing out but through its proxy, and `join` points to that.
    joins = {"ana": join_analyst} | {silo: join.replace("bank", silo) for silo in SILOS}
    assert "name a proxy in https_proxy" in machines["insurer"].run(joins["insurer"], code=7)
    hub.serve(shlex.join(["python", "-c", PROXY]))("listening")
    (export,) = commands("Firewalls and proxies")
    variable, url = export.removeprefix("export ").split("=")
    machines["insurer"].env[variable] = url.replace("proxy.example.org", PROXY_IP)
    pins = {}
    for process in [machines[name].begin(line) for name, line in joins.items()]:
        pins |= tomllib.loads(re.search(r'^\w+ = ".*"$', ended(process), re.MULTILINE)[0])

    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(300, 3)), columns=["age", "income", "debt"])
    people["defaulted"] = (2 * people.debt + people.age + rng.logistic(size=300) > 0).astype(int)
    customers = people.assign(customer=[f"c{number}" for number in range(300)])
    tables = {"bank": customers.drop(columns="debt"), "bureau": customers[["customer", "debt"]]}
    for place, silo in enumerate(SILOS):
        folder = machines[silo].folder / silo
        table = tables.get(silo, tables["bank"])
        table.to_csv(folder / "customers.csv", index=False)
        people[place::3].to_csv(folder / "loans.csv", index=False)
        datasets = {"loans": {"path": "loans.csv", "columns": "all"}}
        if silo == "bureau":
            datasets["customers"] = {"path": "customers.csv", "columns": list(table)}
        example = blocks("Join as a silo", "toml")[0].replace(silo, "bank")
        others = {name: pin for name, pin in pins.items() if name != silo}
        fill_in(folder / "config.toml", example, others, datasets=datasets)
    fill_in(ana.folder / "ana/config.toml", "", {silo: pins[silo] for silo in SILOS})
    for fit, text in zip(fits, blocks("Join as an analyst", "toml"), strict=True):
        (ana.folder / fit.split()[-1]).write_text(text)

    checked = machines["insurer"].begin(doctor.replace("bank", "insurer"))
    logs = [machines[s].serve(f"{run_silo.replace('bank', s)} --tethered") for s in SILOS]
    ended(checked)
    for logged in logs:
        logged("connected")
    report, *_ = map(ended, [ana.begin(line) for line in (doctor_analyst, *fits)])
    assert all(line.startswith("ok") for line in report.splitlines())

    trees = unpooled.load(ana.folder / "vertical.model.json")
    assert trees.overlap.matched == 300
    assert trees.splits["bureau"] > 0
    pooled = sm.Logit(people.defaulted, sm.add_constant(people.iloc[:, :3])).fit(disp=0).params
    ours = unpooled.load(ana.folder / "horizontal.model.json").summary().coef
    np.testing.assert_allclose(ours[pooled.index[1:]], pooled.iloc[1:], atol=1e-6)

    for silo in SILOS:
        machine = machines[silo]
        assert machine.run("ss -Htuln") == ""  # nothing listens
        peers = {line.split()[-1] for line in machine.run("ss -Htn").splitlines()}
        far = f"{PROXY_IP}:3128" if silo == "insurer" else f"{COORDINATOR_IP}:7443"
        assert {re.sub(r"\[::ffff:(.*)\]", r"\1", peer) for peer in peers} == {far}
        for other in IPS.keys() - {silo}:
            assert "unreachable" in machine.run(f"ip route get {IPS[other]}", code=2)
    folders = [machine.folder / name for name, machine in machines.items()]
    assert len(command("analyst", "audit", "verify", "--json", *folders).json["logs"]) == 5


def test_the_manual_names_every_setting():
    silo, deployment = ((ROOT / "docs" / page).read_text() for page in ("silo.md", "deployment.md"))
    for name in (*SiloConfig.model_fields, *Dataset.model_fields, *Policy.model_fields):
        assert re.search(rf"[`\[]{name}\b", silo), name
    for name in CoordinatorConfig.model_fields.keys() - {"format", "name", "pins"}:
        assert f"| `{name}` |" in deployment
    for dataset in tomllib.loads(blocks("Datasets", "toml", "silo.md")[0])["datasets"].values():
        Dataset(**dataset)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("server", ["silo", "coordinator"])
def test_systemd_accepts_the_unit(server, tmp_path):
    text = (ROOT / "deploy" / f"unpooled-{server}.service").read_text()
    unit = tmp_path / f"unpooled-{server}.service"
    unit.write_text(text.replace("/opt/unpooled/bin", str(Path(sys.executable).parent)))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0
    assert unit.name not in result.stderr  # An unknown setting is only a warning.
