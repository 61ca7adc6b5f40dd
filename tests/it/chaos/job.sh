#!/bin/bash
# Works for $1 milliseconds in a grandchild that ignores TERM, and keeps saying so in the file `work`.
# It starts no program, so that many can run at once. Nobody writes to the pipe `silence`.

toil() {
    local end=$((${EPOCHREALTIME/./} + $1 * 1000))
    echo "$EPOCHREALTIME $CRONLOCK_RUN_ID $CRONLOCK_KEY ${CRONLOCK_SHARD:-0} ${CRONLOCK_TICK:--} $CRONLOCK_TOKEN"
    while ((${EPOCHREALTIME/./} < end)); do
        read -r -t 0.025
        echo "$EPOCHREALTIME $CRONLOCK_RUN_ID"
    done
}

(
    trap '' TERM
    toil "$1" >>work <>silence &
    wait
) &
wait
