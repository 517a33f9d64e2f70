"""The audit logs of a small federation, written as its parties would write them."""

from unpooled.party.audit.log import LOG_NAME, AuditLog
from unpooled.party.identity import Identity

SILOS = ["bank", "bureau"]
TASK = {"kind": "fit_open_trees", "data": {"dataset": "train", "label": "defaulted"}}


def flow(direction, peer, messages=2, size=1500):
    counts = {"messages": messages, "bytes": size}
    return {"direction": direction, "peer": peer, "kind": "Tags", **counts}


class Logs(dict):
    def __init__(self, home, names=("analyst", "coordinator", *SILOS)):
        self.home = home
        self.keys = {name: Identity.load_or_create(home / name / "key") for name in names}
        for name in names:
            self[name] = AuditLog(home / name / LOG_NAME, name, self.keys[name])
            if name != "analyst":
                self.configure(name)

    def configure(self, name, min_rows=10):
        pins = {party: key.pin for party, key in self.keys.items()}
        policy = {"analysts": ["analyst"], "min_rows": min_rows}
        self[name].record("configured", policy=policy, datasets={"train": "a.csv"}, pins=pins)

    def submit(self, job, task=TASK):
        self["coordinator"].record("submitted", job, analyst="analyst", parties=SILOS)
        return self["analyst"].record("submitted", job, silos=SILOS, task=task)

    def accept(self, silo, job, attempt="1", **changed):
        terms = {"analyst": "analyst", "silos": SILOS, "task": TASK} | changed
        self[silo].record("requested", job, attempt=attempt, **terms)
        return self[silo].record(
            "accepted", job, attempt=attempt, by="policy", disclosures=["metrics"]
        )

    def run(self, job, task=TASK, bureau=None, received=None):
        """`bureau` changes the terms that it logs, and `received` what the bank says it got."""
        asked = self.submit(job, task)
        bank = self.accept("bank", job, task=task)
        other = self.accept("bureau", job, **{"task": task} | (bureau or {}))
        self["bank"].countersign(job, [asked, other])
        self["bureau"].countersign(job, [asked, bank])
        self["bureau"].record("read", job, dataset="train", sha256="ab" * 32)
        self["bureau"].record("sending", job, to="bank", kind="Tags")
        traffic = {"bureau": flow("sent", "bank"), "bank": received or flow("received", "bureau")}
        heads = [self[s].record("finished", job, attempt="1", traffic=[traffic[s]]) for s in SILOS]
        self["analyst"].countersign(job, heads)
        self["analyst"].record("received", job, sender="bank", kind="VerticalFit", bytes=2081)
        self["coordinator"].record("ended", job, state="finished", note="", relayed_bytes=3000)

    def cut(self, name, entries):
        """As only the key's holder can: the head file is signed again."""
        log = self[name]
        lines = log.path.read_bytes().splitlines(keepends=True)
        log.path.unlink()
        log.path.with_suffix(".head").unlink()
        log.path.with_suffix(".head").write_bytes(log._signed_head_file(0, ""))
        log.path.write_bytes(b"".join(lines[:entries]))
        log.head()
