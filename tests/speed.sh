#!/bin/sh
# The benchmark: tests/speed.sh [SECTION]... The sections are listed in tests/speed/bench.rs.
# It measures a plain release build, or the binary that CRONLOCK names: CRONLOCK=$(.ci/build x86_64).
# Set DISLOCK to the path of that program (from PyPI) to have it measured too.
set -eu
CRONLOCK=${CRONLOCK:+$(realpath -e "$CRONLOCK")}
cd "$(dirname "$0")/.."

tests/install-packages.sh
if [ -z "$CRONLOCK" ]; then
    cargo build --release --locked
    CRONLOCK=$(realpath "${CARGO_TARGET_DIR:-target}/release/cronlock")
fi
export CRONLOCK
exec cargo bench --quiet --locked --profile dev --bench speed -- "$@"
