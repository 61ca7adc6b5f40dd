#!/bin/bash
# Builds the last release from git history for tests/it/upgrade.rs, once, and prints the binary's path.
# It exits 66 if the history is not here, as in a shallow clone or a source archive.
set -euo pipefail
cd "$(dirname "$0")/.."

version=0.1.1
commit=ce2c7b5

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
folder=$target/released-$version
binary=$folder/debug/cronlock

if [[ ! -x $binary ]]; then
    if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
        echo "release $version cannot be built: commit $commit is not in this copy's git history" >&2
        exit 66
    fi
    mkdir -p "$folder/source"
    git archive "$commit" | tar -x -C "$folder/source"
    cd "$folder/source"
    # The compiled dependencies are shared with the tests' own build. There are no examples, but
    # asking for them selects the same features as the tests do. Cargo names its files after a
    # package's settings and not its folder, so one changed setting keeps the two cronlocks apart.
    CARGO_BUILD_BUILD_DIR=$target cargo build --quiet --locked --bins --examples \
        --target-dir "$folder" --config profile.dev.package.cronlock.codegen-units=17 >&2
fi
echo "$binary"
