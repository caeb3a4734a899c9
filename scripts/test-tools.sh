#!/usr/bin/env bash
# Installs the tools that the tests run and that are no system packages.
set -euo pipefail
cd "$(dirname "$0")/.."

# Where cargo lets tests keep things.
moto="${CARGO_TARGET_DIR:-target}/tmp/moto"
if ! cmp -s tests/ec2/requirements.txt "$moto/requirements.txt" || ! "$moto/bin/python" -c 'import moto'; then
    echo "Installing moto, which stands in for EC2 and S3, into $moto."
    python3 -m venv --clear "$moto"
    "$moto/bin/python" -m pip install --quiet --disable-pip-version-check --requirement tests/ec2/requirements.txt
    cp tests/ec2/requirements.txt "$moto"
fi
