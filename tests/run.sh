#!/bin/sh
# Runs every test, on Debian. It installs the servers that are missing, and the tests start their
# own on loopback in temporary folders. Tests that make namespaces need root, so it uses sudo.
set -eu
cd "$(dirname "$0")/.."

tests/install-packages.sh
if [ "$(id -u)" != 0 ]; then
    # Only the tests run as root, and not the build.
    host=$(rustc --print host-tuple | tr 'a-z-' 'A-Z_')
    export "CARGO_TARGET_${host}_RUNNER=sudo --preserve-env"
fi

# Most tests wait more than they work, so more run at once than there are cores.
cargo test --locked --lib --test it --test rules -- --include-ignored --test-threads 8 \
    --skip run::load --skip chaos:: --skip upgrade::

# The upgrade tests need the last release. Without git history to build it from, they show as ignored.
if CRONLOCK_RELEASED=${CRONLOCK_RELEASED:-$(tests/build-released.sh)}; then
    export CRONLOCK_RELEASED
    cargo test --locked --test it -- --include-ignored --test-threads 4 upgrade::
elif [ $? = 66 ]; then
    cargo test --locked --test it upgrade::
else
    exit 1
fi

cargo test --locked --test it -- --include-ignored --test-threads 1 run::load chaos::
SEEDS=${SEEDS:-3000} cargo test --locked --profile checked --no-default-features --test simulation
