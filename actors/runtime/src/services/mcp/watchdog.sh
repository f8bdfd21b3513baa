# Leads the process group of one MCP server. Only the node holds the other end of stdin, so the read ends when
# the node lets go of the server or dies. $1 is a variable that the server's processes inherit, by which
# Linux also shows those that have left the group.
trap '' HUP INT TERM TSTP TTIN TTOU
read -r _

strays() {
    grep -lszxF -e "$1" /proc/[0-9]*/environ | cut -d/ -f3
}

kill -s TERM 0 $(strays "$1")
sleep 1
for pid in $(strays "$1"); do kill -s KILL "$pid"; done
kill -s KILL 0
