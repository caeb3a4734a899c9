#!/usr/bin/env bash
# Puts the tools that only the tests run where cargo lets tests keep things. It needs no root.
set -euo pipefail
cd "$(dirname "$0")/.."
tools="$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/tmp")"
readonly tools

# python_tool NAME REQUIREMENTS PURPOSE
python_tool() {
    local venv="$tools/$1"
    if ! cmp -s "$2" "$venv/requirements.txt" || ! "$venv/bin/python" -c "import $1"; then
        echo "Installing $1, which $3, into $venv."
        python3 -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2"
        cp "$2" "$venv/requirements.txt"
    fi
}

# Installing its package would start a system service, so it is only unpacked. apt gets lists of its own, since the
# system's may be stale, and only root can refresh those.
unpack_prometheus() (
    work="$(mktemp --directory)"
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    mkdir -p lists/partial cache
    # The system's settings name its mirrors and proxies. Its hooks would act on the system.
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >apt.conf
    own=(-c apt.conf -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
    # One unreachable source should not stop a download from the others.
    apt-get "${own[@]}" update -qq || true
    apt-get "${own[@]}" download -qq prometheus
    dpkg-deb --extract prometheus_*.deb files
    # After Debian 12 it is a package of its own.
    if [[ ! -e files/usr/bin/promtool ]]; then
        apt-get "${own[@]}" download -qq promtool
        dpkg-deb --extract promtool_*.deb files
    fi
    install -D --target-directory "$1" files/usr/bin/prometheus files/usr/bin/promtool
)

python_tool moto tests/ec2/requirements.txt "stands in for EC2 and S3"
python_tool schemathesis tests/contract/requirements.txt "holds the API to its document"

if ! { "$tools/prometheus/prometheus" --version && "$tools/prometheus/promtool" --version; } >/dev/null 2>&1; then
    if command -v apt-get >/dev/null; then
        echo "Unpacking Prometheus, which checks the alerts and the dashboard, into $tools/prometheus."
        unpack_prometheus "$tools/prometheus"
    else
        echo "To test monitoring, put the programs prometheus and promtool in $tools/prometheus."
    fi
fi
