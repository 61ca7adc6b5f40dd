#!/bin/sh
# Installs cronlock with its man pages and completions, or removes them.
set -eu

usage() {
    cat <<END
Usage: ./install.sh [--prefix DIR] [--binary FILE] [--uninstall]

  --prefix DIR    where to install (default: /usr/local for root, else ~/.local)
  --binary FILE   install this binary, and build nothing
  --uninstall     remove what was installed; config files and locks stay

In a release's tarball it installs the binary beside it. In a checkout it builds one.
DESTDIR is put before the prefix. CARGO_TARGET_DIR says where to build.
END
}

fail() {
    status=$1
    shift
    printf 'install.sh: %s\n' "$*" >&2
    exit "$status"
}

source=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
prefix='' binary='' action=put
while [ $# -gt 0 ]; do
    option=$1
    shift
    case $option in
        --prefix=* | --binary=*) set -- "${option%%=*}" "${option#*=}" "$@" ;;
        --prefix | --binary)
            [ -n "${1-}" ] || fail 64 "$option needs a value"
            if [ "$option" = --prefix ]; then prefix=$1; else binary=$1; fi
            shift
            ;;
        --uninstall) action=remove ;;
        -h | --help) usage && exit ;;
        *) fail 64 "unknown argument $option; see --help" ;;
    esac
done
case $prefix in
    '') if [ "$(id -u)" = 0 ]; then prefix=/usr/local; else prefix=$HOME/.local; fi ;;
    /*) ;;
    \~ | \~/*) prefix=$HOME${prefix#?} ;;
    *) prefix=$PWD/$prefix ;;
esac
prefix=${prefix%/}
root=${DESTDIR-}$prefix
umask 022

# Each takes a source, a place under the prefix, and a mode. A rename leaves running jobs alone, and
# cron never starts half a file.
put() {
    mkdir -p -- "$root/${2%/*}"
    cp -- "$1" "$root/$2.new"
    chmod "$3" "$root/$2.new"
    mv -f -- "$root/$2.new" "$root/$2"
}

remove() {
    rm -f -- "$root/$2"
}

each_file() {
    "$1" "$binary" bin/cronlock 755
    for page in "$source"/man/*.[15]; do
        "$1" "$page" "share/man/man${page##*.}/${page##*/}" 644
    done
    "$1" "$source/completions/cronlock.bash" share/bash-completion/completions/cronlock 644
    "$1" "$source/completions/_cronlock" share/zsh/site-functions/_cronlock 644
    "$1" "$source/completions/cronlock.fish" share/fish/vendor_completions.d/cronlock.fish 644
}

if [ $action = remove ]; then
    [ -e "$root/bin/cronlock" ] || echo "There was no $root/bin/cronlock; is --prefix right?" >&2
    each_file remove
    echo "Removed cronlock from $root. Crontab lines that still call it will not run."
    exit
fi

if ! mkdir -p -- "$root/bin" 2>/dev/null || [ ! -w "$root/bin" ]; then
    fail 1 "cannot write to $root/bin; run this as root, or give --prefix \"\$HOME/.local\""
fi
if [ -z "$binary" ] && [ ! -e "$source/Cargo.toml" ]; then
    binary=$source/cronlock
elif [ -z "$binary" ]; then
    target=${CARGO_TARGET_DIR:-$source/target}
    case $target in /*) ;; *) target=$PWD/$target ;; esac
    binary=$target/release/cronlock
    if command -v cargo >/dev/null; then
        (cd "$source" && cargo build --release --locked --target-dir "$target")
    elif [ -x "$binary" ]; then
        echo "There is no cargo here, so $binary is installed as it is." >&2
    else
        fail 1 "there is no cargo to build with; install Rust, or give --binary FILE"
    fi
fi
if [ ! -f "$binary" ] || [ ! -x "$binary" ]; then
    fail 1 "$binary is not an executable file; check --binary"
fi
# A binary for another machine must not replace one that works. A staged one may be meant for another.
case $binary in /*) ;; *) binary=$PWD/$binary ;; esac
if [ -z "${DESTDIR-}" ] && ! "$binary" --version >/dev/null 2>&1; then
    fail 1 "$binary does not run here; take the release for $(uname -m), and unpack it where programs may run"
fi

each_file put
echo "Installed $root/bin/cronlock, with its man pages and completions."
case $prefix in
    '' | /usr) ;;
    *) echo "$prefix/bin is not on cron's PATH (/usr/bin:/bin), so write $prefix/bin/cronlock in crontabs, as \`cronlock crontab wrap\` does." ;;
esac
case :$PATH: in
    *:"$prefix/bin":*) ;;
    *) echo "$prefix/bin is not on this shell's PATH; add it in your profile." ;;
esac
