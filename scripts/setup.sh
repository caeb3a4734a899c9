#!/usr/bin/env bash
# Says what a Debian or Ubuntu machine lacks for one purpose, and installs it.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$HOME/.cargo/bin:$PATH:/usr/sbin"

readonly purpose="${1:-}"
case "$purpose" in
build | run | package | qemu | test | lint | bench) ;;
*) echo "usage: $0 build|run|package|qemu|test|lint|bench" >&2 && exit 2 ;;
esac
rust_version="$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
readonly rust_version
declare -a missing=()

# need PACKAGE COMMAND...: the package is missing if the command fails.
need() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

has_rust() {
    local found
    found="$(rustc --version 2>/dev/null | cut -d' ' -f2)" || return 1
    printf '%s\n' "$rust_version" "$found" | sort --version-sort --check=quiet
}

as_root() {
    if [[ $EUID -eq 0 ]]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "error: installing them needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
        exit 1
    fi
}

has_qemu() {
    local major
    major="$(qemu-system-x86_64 --version | sed -n 's/^QEMU emulator version \([0-9]*\).*/\1/p')"
    ((major >= 10))
}

# Debian 12's own QEMU is too old to migrate safely. Its backports are taken from the mirror that apt already uses.
add_backports() {
    local mirror
    # shellcheck disable=SC2016 # apt expands it.
    mirror="$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)"
    if [[ -z $(apt-get indextargets 'Codename: bookworm-backports') ]]; then
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm-backports main" |
            as_root tee /etc/apt/sources.list.d/bookworm-backports.list
        as_root apt-get update -qq || true
    fi
}

install() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Its package would create a cluster of its own, and start it as a system service.
install_postgresql() {
    local settings=/etc/postgresql-common/createcluster.d status=0
    as_root mkdir -p "$settings"
    echo "create_main_cluster = false" | as_root tee "$settings/tidepool.conf" >/dev/null
    install postgresql || status=$?
    as_root rm "$settings/tidepool.conf"
    return "$status"
}

need gcc command -v cc
need libc6-dev test -e /usr/include/stdio.h
if ! has_rust && ! command -v rustup >/dev/null; then
    need curl command -v curl
    need ca-certificates test -e /etc/ssl/certs/ca-certificates.crt
fi
if [[ $purpose == run || $purpose == test || $purpose == bench ]]; then
    # The -core packages bring no system service.
    need mariadb-server-core command -v mariadbd
    need mariadb-client-core command -v my_print_defaults
    need mariadb-backup command -v mariadb-backup
    need bubblewrap command -v bwrap
    need postgresql compgen -G '/usr/lib/postgresql/*/bin/initdb'
fi
if [[ $purpose == qemu || $purpose == test || $purpose == bench ]]; then
    need qemu-system-x86 has_qemu
    need mmdebstrap command -v mmdebstrap
    need debian-archive-keyring test -e /usr/share/keyrings/debian-archive-keyring.gpg
    need e2fsprogs command -v mkfs.ext4
    need iproute2 command -v tc
    need nftables command -v nft
fi
if [[ $purpose == test ]]; then
    need mariadb-client command -v mariadb-dump
    need curl command -v curl
    need jq command -v jq
    need openssl command -v openssl
    need procps test -x /bin/kill
    need python3-venv python3 -c 'import ensurepip'
fi
if [[ $purpose == test || $purpose == bench ]]; then
    need sysbench command -v sysbench
    need chromium command -v chromium
    need chromium-driver command -v chromedriver
    need fonts-dejavu-core test -d /usr/share/fonts/truetype
fi
if [[ $purpose == package || $purpose == test ]]; then
    need dpkg-dev command -v dpkg-shlibdeps
    need git command -v git
fi
if [[ $purpose == bench ]]; then
    need haproxy command -v haproxy
fi
if [[ $purpose == lint ]]; then
    need shellcheck command -v shellcheck
    need npm command -v npm
fi

if ((${#missing[@]})); then
    echo "Missing system packages: ${missing[*]}"
    if ! command -v apt-get >/dev/null; then
        echo "error: this is not Debian or Ubuntu; install their equivalents, and try again" >&2
        exit 1
    fi
    # One unreachable source should not stop an installation from the others.
    as_root apt-get update -qq || true
    if [[ " ${missing[*]} " == *" qemu-system-x86 "* ]] && grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
        add_backports
        install --target-release bookworm-backports qemu-system-x86
    fi
    if [[ " ${missing[*]} " == *" postgresql "* ]]; then
        install_postgresql
    fi
    install "${missing[@]}"
else
    echo "No system packages are missing."
fi

if ! has_rust; then
    echo "Missing: Rust $rust_version or later. Installing it with rustup."
    if command -v rustup >/dev/null; then
        rustup toolchain install "$rust_version" --profile default
        # For this directory only, so that other projects keep their toolchain.
        rustup override set "$rust_version"
    else
        curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --default-toolchain "$rust_version"
    fi
fi
if [[ $purpose == test ]]; then
    scripts/test-tools.sh
fi
if [[ $purpose == lint ]] && ! { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1; then
    rustup component add rustfmt clippy
fi
