#!/usr/bin/env bash
# credits.sh DIR: writes the copyright file there, and the licences and notices of the crates that are linked in.
set -euo pipefail
shopt -s inherit_errexit nullglob nocaseglob
export LC_ALL=C
out="$(realpath "$1")"
cd "$(dirname "$0")/.."

# NAME VERSION LICENCE on each line. Tidepool's own crates are those with a path.
crates="$(cargo tree --locked --features ec2 --edges normal,no-proc-macro --prefix none --color never --format '{p} {l}' |
    sed -e '\| (/|d' -e 's/ (\*)$//' -e 's/ v/ /' | sort -u)"
sources="$(cargo metadata --locked --features ec2 --format-version 1 --filter-platform host-tuple |
    grep -o '"manifest_path":"[^"]*"' | cut -d'"' -f4)"

# Most crates have the same few texts, so each is given once, under the names of all that have it.
declare -A holders texts
while read -r name version licence; do
    if [[ -z $licence ]]; then
        echo "error: the crate $name $version names no licence" >&2
        exit 1
    fi
    # The second is where `cargo vendor` puts it.
    manifest="$(grep -Fm1 "/$name-$version/Cargo.toml" <<<"$sources" || grep -Fm1 "/$name/Cargo.toml" <<<"$sources")"
    for file in "${manifest%/*}"/{licen[cs]e,copying,copyright,notice}*; do
        [[ -f $file ]] || continue
        sum="$(md5sum <"$file")"
        texts[$sum]="$file"
        holders[$sum]+="$name $version: ${file##*/}"$'\n'
    done
done <<<"$crates"

{
    cat packaging/copyright
    while read -r name version licence; do
        printf '  %-44s %s\n' "$name $version" "$licence"
    done <<<"$crates"
} >"$out/copyright"

printf '%s\n' "${!texts[@]}" | sort | while read -r sum; do
    printf '========\n%s========\n\n' "${holders[$sum]}"
    cat "${texts[$sum]}"
    echo
done | gzip -9n >"$out/crate-licences.gz"
