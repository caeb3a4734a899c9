#!/usr/bin/env bash
# Builds the program with EC2, and makes a Debian package of it in target/debian.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$HOME/.cargo/bin:$PATH"

cargo build --locked --release --features ec2
# Cargo's own settings may have moved it.
target="$(cargo metadata --locked --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')"
packaging/assemble.sh "$target/release/tidepool" "$target/debian"
