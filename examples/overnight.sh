#!/bin/sh
# A run that can be left alone: a goal keeps the agent at work, a gate checks it, and a budget bounds it.
#
# It needs `troupe` and `python3` on the PATH, and no key: a small server on loopback plays the model.
# For a real night, run the `troupe spawn` below in your own project, with your own goal and gate.
set -eu

scratch=$(mktemp -d)
export TROUPE_HOME="$scratch/home"
mkdir "$TROUPE_HOME" "$scratch/project"

python3 - "$scratch/port" <<'PYTHON' &
import json, pathlib, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

def cell(code):
    call = {"name": "ipython", "arguments": json.dumps({"code": code})}
    return {"tool_calls": [{"index": 0, "id": "call", "type": "function", "function": call}]}

def write_median(body):
    return cell(f"open('stats.py', 'w').write('def median(xs): return {body}\\n');")

REPLIES = [
    write_median("sorted(xs)[len(xs) // 2]"),
    {"content": "I wrote median()."},
    write_median("(sorted(xs)[len(xs) // 2] + sorted(xs)[~(len(xs) // 2)]) / 2"),
    {"content": "It handles even lengths now."},
    cell("await goal.complete();"),
    {"content": "median() is written, and its check passes."},
]

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        delta = REPLIES[sum(message["role"] == "assistant" for message in json.loads(body)["messages"])]
        chunk = {
            "choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": len(body) // 4, "completion_tokens": 20},
        }
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_):
        pass

server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
pathlib.Path(sys.argv[1]).write_text(str(server.server_port))
server.serve_forever()
PYTHON
server=$!

clean_up() {
    troupe shutdown >/dev/null 2>&1 || true
    kill "$server" 2>/dev/null || true
    wait
    rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' HUP INT TERM

until [ -s "$scratch/port" ]; do
    kill -0 "$server"
    sleep 0.1
done
cat >"$TROUPE_HOME/config.toml" <<TOML
[provider]
name = "stand-in"
base_url = "http://127.0.0.1:$(cat "$scratch/port")"
model = "scripted"
TOML
cat >"$scratch/project/check.py" <<'PYTHON'
from stats import median

assert median([3, 1, 2]) == 2
assert median([4, 1, 3, 2]) == 2.5, "wrong for an even length"
PYTHON

# The default limits of autonomous mode suit half an hour, so a night needs them raised.
troupe spawn --name night --cwd "$scratch/project" \
    --goal "Write median() in stats.py, for lists of any length." \
    --autonomous --autonomous-gate "python3 -B check.py" \
    --autonomous-gate-retries 20 --autonomous-max-continuations 50 --autonomous-max-turns 200 \
    --autonomous-max-tokens 2000000 --autonomous-timeout-ms 28800000 \
    --budget 2000000 </dev/null >/dev/null

# It exits 0 only if the agent finished. A limit is 3.
troupe wait night >/dev/null
troupe log night
echo
for command in /goal /autonomous /budget; do
    troupe command night "$command"
done
