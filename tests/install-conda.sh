#!/bin/sh
# Installs the servers that Debian lacks from conda-forge, and prints the folder that has them.
# It exits 66 if there is no micromamba.
set -eu
cd "$(dirname "$0")/.."

folder=${CARGO_TARGET_DIR:-$PWD/target}/conda
if [ ! -e "$folder/installed" ]; then
    if ! command -v micromamba > /dev/null; then
        echo "there is no micromamba, so the tests of S3 and Kubernetes are ignored" >&2
        exit 66
    fi
    rm -rf "$folder"
    # Garage is pinned because a test needs a server that ignores conditions, which a later one may not.
    micromamba create --yes --quiet --prefix "$folder" --channel conda-forge \
        garage=2.2 kubernetes-client=1.34 kubernetes-server=1.34 minio-server moto >&2
    touch "$folder/installed"
fi
cd "$folder"
pwd
