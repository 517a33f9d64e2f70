"""Time Unpooled and its peers one after the other, and print a JSON line for each case.

usage: compare.py WORK_DIR [CASE ...]

WORK_DIR holds a virtual environment for each peer, named as its peers/requirements-NAME.txt,
whose first lines say how to make it. The tables are written there too. Every driver runs in a
network namespace with loopback only, so this needs Linux and the right to run `unshare -n`.
"""

import argparse
import functools
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ISOLATED = ["unshare", "-n", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]


class Peer(NamedTuple):
    environment: str
    command: str  # {data} and {rows} are filled in
    figures: tuple[str, ...]  # added up, they cover what our figure does, or less
    against: str = ""  # our figure, where it is not the case's own


class Case(NamedTuple):
    rows: int
    job: str
    figure: str
    peers: tuple[Peer, ...] = ()
    settings: tuple[str, ...] = ()  # of our environment


PAILLIER = Peer("secretflow", "sgb.py {data}", ("wall_s_per_tree",))
ONE_TREE = PAILLIER._replace(command="sgb.py {data} --trees 1")
OU = Peer("secretflow", "sgb.py {data} --schema OU", ("wall_s_per_tree",))
KKRT, RR22 = (
    Peer("psi", f"psi_peers.py {name} {{rows}}", ("wall_s",)) for name in ("kkrt", "rr22")
)
XGBOOST = tuple(
    Peer("xgb-federated", "xgb_federated.py {data}", figures, against)
    for figures, against in [
        (("load_s", "train_s"), "job_s"),
        (("train_s",), "again_s"),  # both with their tables already read
        (("wall_s",), "total_s"),
    ]
)
# On this table its first round already converges, as its driver reports.
FLOWER = Peer("flower", "flower_lr.py {data} --secagg --rounds 1", ("wall_s",))
FLOWER_START = FLOWER._replace(figures=("startup_s",), against="launch_s")
FATE = Peer("fate", "fate_lr.py {data}", ("wall_s",))
OPERATIONS = tuple(
    Peer(environment, f"paillier_peers.py {library}", (f"{operation}_us",), f"{form}{operation}_us")
    for environment, library in [("secretflow", "heu"), ("ipcl", "ipcl")]
    for operation, other_form in [("encrypt", ["public_"]), ("add", ["wire_"]), ("decrypt", [])]
    for form in ["", *other_form]
)
# Every library of ours that would use AVX-512 or VAES. The peer keeps the whole processor.
AVX2_ONLY = (
    "NUMBA_CPU_NAME=haswell",
    "NUMBA_CPU_FEATURES=+avx2",
    "NPY_DISABLE_CPU_FEATURES=X86_V4 AVX512_ICL AVX512_SPR",
    "OPENSSL_ia32cap=:~0x600c0230000",
    "ARROW_USER_SIMD_LEVEL=AVX2",
    "OPENBLAS_CORETYPE=Haswell",
)
CASES = {
    "open-trees": Case(100_000, "open-trees --trees 20", "s_per_tree", (PAILLIER, OU)),
    "sealed-trees": Case(100_000, "sealed-trees --trees 5", "s_per_tree", (PAILLIER, OU)),
    "open-trees-1m": Case(1_000_000, "open-trees --trees 6", "s_per_tree", (ONE_TREE,)),
    "open-trees-avx2": Case(100_000, "open-trees --trees 8", "s_per_tree", (PAILLIER,), AVX2_ONLY),
    "paillier": Case(2000, "paillier", "encrypt_us", OPERATIONS),
    "open-scoring": Case(100_000, "open-scoring", "job_s"),
    "sealed-scoring": Case(10_000, "sealed-scoring", "job_s"),
    "align": Case(1_000_000, "align", "job_s", (KKRT, RR22, RR22._replace(against="again_s"))),
    "align-10m": Case(2000, "align --same-ids 10000000", "job_s"),
    "vertical-logistic": Case(20_000, "vertical-logistic", "job_s", (FATE,)),
    "vertical-logistic-200k": Case(200_000, "vertical-logistic", "job_s"),
    "horizontal-trees": Case(100_000, "horizontal-trees", "job_s", XGBOOST),
    "horizontal-trees-1m": Case(1_000_000, "horizontal-trees", "job_s", XGBOOST),
    "horizontal-logistic": Case(100_000, "horizontal-logistic", "total_s", (FLOWER, FLOWER_START)),
}
CASES |= {
    f"{job.split()[0]}-slow": Case(rows, f"{job} --slow-links", "over_bound")
    for rows, job in [
        (100_000, "open-trees --trees 8"),
        (100_000, "sealed-trees --trees 3"),
        (100_000, "open-scoring"),
        (10_000, "sealed-scoring"),
        (1_000_000, "align"),
        (20_000, "vertical-logistic"),
        (100_000, "horizontal-trees"),
        (100_000, "horizontal-logistic"),
    ]
}


@functools.cache
def measure(*command: str | Path) -> dict:
    done = subprocess.run([*ISOLATED, *command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def tables(work: Path, rows: int) -> Path:
    folder = work / f"rows-{rows}"
    if not folder.exists():
        subprocess.run([sys.executable, HERE / "workload.py", folder, str(rows)], check=True)
    return folder


def compare(work: Path, case: Case) -> dict:
    data, (job, *options) = tables(work, case.rows), case.job.split()
    # A small run first, so that numba's one-time compilation is not counted.
    program = "env", *case.settings, sys.executable, HERE / "ours.py", job
    measure(*program, tables(work, 2000), "--trees", "1")
    ours, peers = measure(*program, data, *options), []
    for peer in case.peers:
        driver, *words = (word.format(data=data, rows=case.rows) for word in peer.command.split())
        theirs = measure(work / peer.environment / "bin/python", HERE / "peers" / driver, *words)
        figures = {figure: theirs[figure] for figure in peer.figures}
        against = peer.against or case.figure
        ratio = round(sum(figures.values()) / ours[against], 2)
        peers.append({"peer": peer.command, **figures, "against": against, "ratio": ratio})
    return {"rows": case.rows, "ours": ours, "peers": peers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    args = parser.parse_args()
    for name in args.cases or CASES:
        print(json.dumps({"case": name} | compare(args.work.resolve(), CASES[name])), flush=True)


if __name__ == "__main__":
    main()
