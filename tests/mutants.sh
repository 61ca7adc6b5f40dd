#!/bin/bash
# Shows that the simulation and the fleet test can fail. It breaks one lock rule at a time in a copy
# of the tree, and expects both to report the broken promise. It needs root and Redis: see tests/run.sh.
set -euo pipefail
cd "$(dirname "$0")/.."

CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}/mutants")
export CARGO_TARGET_DIR
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$copy"
cd "$copy"
survivors=0

# expect MUTANT CHECKER VERDICT COMMAND...: the command must fail, and for the right reason.
expect() {
    local mutant=$1 checker=$2 verdict=$3
    shift 3
    if ! "$@" >output 2>&1 && grep -q "^$verdict: " output; then
        echo "$mutant: the $checker caught it ($verdict)"
    else
        tail -n 30 output
        echo "$mutant: the $checker did NOT report \"$verdict\""
        survivors=$((survivors + 1))
    fi
}

# mutant NAME VERDICT FILE OLD NEW
mutant() {
    local name=$1 verdict=$2 file=$3 old=$4 new=$5 source
    source=$(<"$file")
    if [[ $source != *"$old"* || $source == *"$old"*"$old"* ]]; then
        echo "$name: $file must hold \`$old\` exactly once; update tests/mutants.sh" >&2
        exit 1
    fi
    printf '%s\n' "${source/"$old"/"$new"}" >"$file"
    cargo test --quiet --locked --no-run --test simulation --test it
    expect "$name" simulation "$verdict" env SEEDS=3000 cargo test --test simulation the_promises_hold
    # The long round stops at the first broken promise.
    expect "$name" "fleet test" "$verdict" env CHAOS=long cargo test --test it -- --ignored chaos::on_redis
    printf '%s\n' "$source" >"$file"
}

# The holder trusts its lease for twice as long as the store does.
mutant deadline overlap src/timing.rs 'ttl: granted }' 'ttl: granted * 2 }'

# A run that has lost the key releases it for whoever has it now.
mutant owner overlap src/lock/rules/release.rs 'txn.lease = Some(LeaseChange::End(run_id));' '
    let holder = txn.state.running_as(run_id).or(txn.state.running().next());
    let run_id = holder.map_or(run_id, |holder| holder.run.run_id);
    txn.lease = Some(LeaseChange::End(run_id));'

# A claim counts for nothing once its run is over.
mutant claim 'a double run' src/lock/rules/admission.rs '!claim.is_unused()' \
    '!claim.is_unused() && self.colleague(&txn.state).is_some()'

echo "$((6 - survivors)) passed, $survivors failed"
((survivors == 0))
