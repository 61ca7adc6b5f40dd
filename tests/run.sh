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

# No test has a use for a cloud's metadata service.
export AWS_EC2_METADATA_DISABLED=true

# The servers for S3 and Kubernetes come from conda-forge. Without micromamba, their tests show as ignored.
from_conda="minio kube_apiserver backends::s3:: backends::kubernetes::"
skips=
if CRONLOCK_CONDA=${CRONLOCK_CONDA:-$(tests/install-conda.sh)}; then
    export CRONLOCK_CONDA
elif [ $? = 66 ]; then
    # shellcheck disable=SC2086 # One word for each filter.
    cargo test --locked --test it -- $from_conda
    for filter in $from_conda; do skips="$skips --skip $filter"; done
else
    exit 1
fi

# Most tests wait more than they work, so more run at once than there are cores.
# shellcheck disable=SC2086
cargo test --locked --lib --test it --test layers --test rules -- --include-ignored --test-threads 8 \
    --skip run::load --skip chaos:: --skip upgrade:: $skips

# The upgrade tests need the last release. Without git history to build it from, they show as ignored.
if CRONLOCK_RELEASED=${CRONLOCK_RELEASED:-$(tests/build-released.sh)}; then
    export CRONLOCK_RELEASED
    cargo test --locked --test it -- --include-ignored --test-threads 4 upgrade::
elif [ $? = 66 ]; then
    cargo test --locked --test it upgrade::
else
    exit 1
fi

# shellcheck disable=SC2086
cargo test --locked --test it -- --include-ignored --test-threads 1 run::load chaos:: $skips
SEEDS=${SEEDS:-3000} cargo test --locked --profile checked --no-default-features --test simulation
