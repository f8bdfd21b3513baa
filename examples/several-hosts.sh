#!/bin/sh
# One family over three hosts: a root on `laptop` gives a child to each of `east` and `west`.
#
# Scratch homes on loopback stand in for the hosts. On real ones, leave TROUPE_HOME alone and give --listen
# an address that the others can reach. It needs `troupe` on the PATH and a provider's key in the
# environment. The children work in copies of the current folder.
#
# Usage: several-hosts.sh [TASK]
set -eu

task=${1:-"Spawn one child with node='east' to list this project's languages, and one with node='west' to \
say how it is tested. Collect their answers and sum them up."}
homes=$(mktemp -d)

on() (
    export TROUPE_HOME="$homes/$1"
    shift
    exec troupe "$@"
)

clean_up() {
    for host in laptop east west; do
        on "$host" shutdown >/dev/null 2>&1 || true
    done
    wait
    rm -rf "$homes"
}
trap clean_up EXIT
trap 'exit 130' HUP INT TERM

# Starts a host's node, and returns once it answers.
serve() {
    host=$1
    shift
    on "$host" serve --name "$host" "$@" 2>"$homes/$host.log" &
    until on "$host" status >/dev/null 2>&1; do
        kill -0 $! 2>/dev/null || { cat "$homes/$host.log" >&2; exit 1; }
        sleep 0.1
    done
}

serve east --listen 127.0.0.1:0 --label role=server
serve west --listen 127.0.0.1:0 --label role=server --join "$(on east node invite)"
# With no --listen a node only dials, so it works from behind NAT.
serve laptop --join "$(on east node invite)"
on laptop node list

echo
on laptop -p --name lead "$task" </dev/null

# Every node sees the whole family.
echo
on west list --all
