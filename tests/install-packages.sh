#!/bin/sh
# Installs the Debian packages that the tests need and that are missing, with any others named.
# The tests start their own servers, so the packages' services are kept from starting.
set -eu

missing=
for package in anacron build-essential busybox chromium chromium-driver cron curl default-jdk-headless etcd-client etcd-server \
    faketime fish iproute2 kcat libnss-extrausers libquartz2-java man-db mariadb-server nftables nutcracker openssl pgbouncer pgpool2 postgresql procps \
    python3 redis-sentinel redis-server sudo systemd time tzdata zookeeper zsh "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0
[ "$(id -u)" = 0 ] || exec sudo "$0" "$@"

policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    trap 'rm -f "$policy"' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' > "$policy"
    chmod +x "$policy"
fi
apt-get update -qq
# shellcheck disable=SC2086 # One word for each package.
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
