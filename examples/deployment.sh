#!/usr/bin/env bash
# A coordinator, a bank, a bureau and an analyst set up a federation by hand, on loopback.
#
# usage: bash examples/deployment.sh NEW_FOLDER [credit_default.csv]
#
# Normally each party has a machine of its own. The customers are made up, unless that public
# file is given. Set PORT if 7443 is taken.
set -euo pipefail
mkdir "$1"
PYTHONPATH=$(dirname "$0") python - "$@" <<'END'
import sys, tables
for silo, table in tables.lenders(*sys.argv[2:]).items():
    table.to_csv(f"{sys.argv[1]}/{silo}.csv", index=False)
END
cd "$1"
trap 'kill $(jobs -p); wait' EXIT

await() {  # the words, in that log
    for _ in {1..600}; do grep -qs "$1" "$2" && return; sleep 0.2; done
    tail "$2" >&2
    return 1
}

echo "1. The coordinator's operator founds the federation, and invites each member."
unpooled-coordinator init coordinator "127.0.0.1:${PORT:-7443}"
unpooled-coordinator run coordinator 2>coordinator.log &
unpooled-coordinator invite coordinator silo bank --out bank.token
unpooled-coordinator invite coordinator silo bureau --out bureau.token
unpooled-coordinator invite coordinator analyst ana --out ana.token
await listening coordinator.log

echo "2. Each member joins, and hands its pin to the others directly."
bank=$(unpooled-silo join bank --token bank.token | grep '^bank = ')
bureau=$(unpooled-silo join bureau --token bureau.token | grep '^bureau = ')
ana=$(unpooled join ana --token ana.token | grep '^ana = ')
printf '%s\n' "$bank" "$bureau" | tee -a ana/config.toml

echo "3. Each operator writes a policy. The bank allows the job, and the bureau wants to be asked."
configure() {  # keep what `join` wrote, down to the coordinator's pin, and go on from there
    joined=$(sed '/^\[policy\]/,$d' "$1/config.toml")
    { echo "$joined"; cat; } >"$1/config.toml"
}
configure bank <<END
$ana
$bureau

[policy]
analysts = ["ana"]
partners = ["bureau"]
algorithms = ["fit_vertical_linear"]
disclosures = ["metrics"]

[datasets.customers]
path = "../bank.csv"
columns = "all"
END
configure bureau <<END
$ana
$bank

[datasets.customers]
path = "../bureau.csv"
columns = "all"
END
unpooled-silo run bank 2>bank.log &
unpooled-silo run bureau 2>bureau.log &
await connected bank.log
await connected bureau.log

echo "4. The analyst submits a job."
cat >job.toml <<END
connect = "ana"

[vertical]
dataset = "customers"
id = "customer"
label = "defaulted"
holdout = 0.3

[scorecard]
END
job=$(unpooled submit job.toml)

echo "5. The bureau's operator reads what each party would learn, and approves."
await "awaiting approval" bureau.log
unpooled-silo pending bureau
unpooled-silo approve bureau "$job" --reason "Covered by our agreement"
unpooled fetch ana "$job" --out model.json

echo "6. A compliance officer checks the four logs against each other, and gets a statement."
unpooled audit export coordinator bank bureau ana --out statement.html
