#!/bin/sh
# Broadcast to a family on two hosts: first from the parent's Python, then from the command line.
#
# Scratch homes on loopback stand in for the hosts. It needs `troupe` on the PATH and a provider's key in
# the environment.
set -eu

homes=$(mktemp -d)

on() (
    export TROUPE_HOME="$homes/$1"
    shift
    exec troupe "$@"
)

clean_up() {
    for host in east west; do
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
    on "$host" serve --name "$host" --listen 127.0.0.1:0 "$@" 2>"$homes/$host.log" &
    until on "$host" status >/dev/null 2>&1; do
        kill -0 $! 2>/dev/null || { cat "$homes/$host.log" >&2; exit 1; }
        sleep 0.1
    done
}

serve east
serve west --join "$(on east node invite)"
on east -p --name editor "You edit a book of poems. Answer each message in one line, and run no code." </dev/null

# `exec` runs a cell in the agent's kernel, just as its model would.
on east exec editor '
for subject, node in [("rain", "east"), ("salt", "west"), ("iron", "west")]:
    await rlm(f"Write one line of verse on {subject}.", name=subject, node=node, workspace="empty")
print(*await rlm.collect(), sep="\n")'

echo
echo "From the parent to its children:"
on east exec editor '
sent = await agent_message.send("all", "Write it again in five words.")
print(len(sent["receipts"]), "receipts")
print(*await rlm.collect(), sep="\n")'

echo
echo "From the user, on the other host, to the parent and all below it:"
on west send editor --all "Now put your last answer into French."
on west wait editor >/dev/null
for poet in rain salt iron; do
    echo "$poet: $(on west wait "$poet")"
done
