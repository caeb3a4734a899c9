#!/usr/bin/env bash
# A framework of one page. It runs a command once for each line of its input, which it passes as the last argument, and
# runs it again if it is evicted. It needs curl, jq, and TIDEPOOL_URL and TIDEPOOL_TOKEN.
#
#   seq 5 | examples/framework.sh NAME factor
set -euo pipefail

readonly name="${1:?usage: framework.sh NAME COMMAND...}"
readonly size='{"cpu": 0.25, "memory": 67108864}'
command="$(jq --null-input '$ARGS.positional' --args -- "${@:2}")"
mapfile -t items
declare -a waiting=("${!items[@]}")
declare -i left=${#items[@]} failed=0

# call METHOD PATH [BODY]. The token stays off the command line, where anyone could read it.
call() {
    curl --silent --show-error --fail-with-body --no-buffer --request "$1" "$TIDEPOOL_URL/v1/$2" --data "${3:-}" \
        ${TIDEPOOL_CA:+--cacert "$TIDEPOOL_CA"} --header @<(echo "Authorization: Bearer $TIDEPOOL_TOKEN")
}

# An offer may have been rescinded meanwhile, so either answer may fail.
answer() {
    local offer="$1" item="${waiting[0]:-}" request
    if [[ -z $item ]]; then
        call POST "offers/$offer/decline" '{"refuse_seconds": 2}' >/dev/null 2>&1 || true
        return
    fi
    request="$(jq --arg name "$name-$item" --arg item "${items[item]}" --argjson command "$command" \
        '{jobs: [. + {name: $name, command: ($command + [$item])}]}' <<<"$size")"
    if call POST "offers/$offer/accept" "$request" >/dev/null; then
        waiting=("${waiting[@]:1}")
    fi
}

finish() {
    local job="$1" state="$2"
    if [[ $state == evicted ]]; then
        waiting+=("${job##*-}")
    else
        call GET "jobs/$job/tasks/0/log"
        [[ $state == succeeded ]] || failed+=1
        left+=-1
    fi
    call DELETE "jobs/$job" >/dev/null
}

if ! problem="$(call POST frameworks "$(jq --arg name "$name" '{name: $name, least: .}' <<<"$size")")"; then
    jq --raw-output .detail <<<"$problem" >&2
    exit 1
fi
echo "Waiting for offers. If none come, \`tidepool host list\` says which hosts lend nothing." >&2
trap 'call DELETE "frameworks/$name" >/dev/null' EXIT

# A subscription can end at any time, as when another fleet manager takes over.
while ((left)); do
    while ((left)) && read -r type id state; do
        case "$type $state" in
        "offer ") answer "$id" ;;
        "update succeeded" | "update failed" | "update evicted") finish "$id" "$state" ;;
        esac
    done < <(call POST "frameworks/$name/subscribe" |
        jq --unbuffered --raw-output '"\(.type) \(.offer.id? // .job // "") \(.task.state // "")"')
    ((left == 0)) || sleep 1
done
((failed == 0))
