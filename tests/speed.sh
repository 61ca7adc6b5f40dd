#!/bin/sh
# The benchmark: tests/speed.sh [run|network|memory|queue|crowd|shards|keys|crontab|capture]...
# Set DISLOCK to the path of that program (from PyPI) to have it measured too.
set -eu
cd "$(dirname "$0")/.."

tests/install-packages.sh
cargo build --release --locked
CRONLOCK=$(realpath "${CARGO_TARGET_DIR:-target}/release/cronlock") \
    exec cargo bench --quiet --locked --profile dev --bench speed -- "$@"
