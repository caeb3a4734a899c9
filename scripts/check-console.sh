#!/usr/bin/env bash
# Lints the console, and checks its types against the API's document.
set -euo pipefail
cd "$(dirname "$0")/.."

# Built as the tests build it, so that neither builds anything twice.
cargo test --locked --workspace --features ec2 --no-run --quiet
document="$("${CARGO_TARGET_DIR:-target}/debug/tidepool" openapi)"

cd fleet-manager/console
[[ node_modules -nt package-lock.json ]] || npm ci --silent --ignore-scripts
npx --no -- openapi-typescript --default-non-nullable=false <<<"$document" >types/openapi.d.ts
npx --no -- biome ci --error-on-warnings
npx --no -- tsc
