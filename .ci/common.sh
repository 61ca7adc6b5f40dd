# What the release scripts share. They read it from the top folder.
# shellcheck shell=bash disable=SC2034

fail() {
    echo "$0: $*" >&2
    exit 1
}

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
dist=$target/dist
tools=$target/tools
version=$(sed -n '/^\[package\]/,/^$/s/^version = "\(.*\)"$/\1/p' Cargo.toml)

# It has musl 1.2.5 with musl's own allocator, which fork(2) leaves usable in the child, as
# src/job/sys.rs needs. Zig is replacing parts of musl, so check that again before changing it.
zig_version=0.14.1
zig=$tools/zig-$zig_version/ziglang

debian_name() {
    case $1 in
        x86_64) echo amd64 ;;
        aarch64) echo arm64 ;;
        *) fail "$1 is neither x86_64 nor aarch64" ;;
    esac
}
