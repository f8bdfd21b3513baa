#!/bin/sh
# Tools under rules: a flaky one is retried, and dead ones degrade to a cached result and to a review.
#
# It needs `troupe` and `python3` on the PATH, and no key. One small server on loopback plays both the
# shop whose API fails and the agent's model.
set -eu

scratch=$(mktemp -d)
export TROUPE_HOME="$scratch/home"
mkdir "$TROUPE_HOME"

python3 - "$scratch/port" <<'PYTHON' &
import itertools, json, pathlib, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

lookups = itertools.count(1)

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        # Only the third lookup of an order ever works.
        works = self.path.startswith("/orders/") and next(lookups) == 3
        self.answer(200 if works else 503, "application/json", '{"status": "shipped"}')

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        delta = {"content": f"I heard: {request['messages'][-1]['content']}"}
        chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]})
        self.answer(200, "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n")

    def answer(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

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
shop="http://127.0.0.1:$(cat "$scratch/port")"

cat >"$TROUPE_HOME/config.toml" <<TOML
[provider]
name = "stand-in"
base_url = "$shop"
model = "echo"

[harness.retry]
initial_delay_ms = 100
jitter_ms = 50
TOML
cat >"$TROUPE_HOME/settings.json" <<'JSON'
{
  "tools": {
    "order_query": {"timeout_ms": 30000, "retryable": true, "fallback": "cache", "cache_ttl_seconds": 600},
    "payment_submit": {"timeout_ms": 30000, "idempotent": true, "fallback": "manual_review"}
  }
}
JSON

troupe -p --name clerk "You look after orders." </dev/null >/dev/null

# `exec` runs a cell in the agent's kernel, just as its model would.
troupe exec clerk "
import json, urllib.request
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

def order_query(order):
    return json.load(fetch(f'$shop/orders/{order}'))

def payment_submit(order, idempotency_key):
    return json.load(fetch(f'$shop/pay/{order}?key={idempotency_key}'))"

echo "A flaky tool fails twice, and its third attempt works:"
troupe exec clerk 'print(await tools.call("order_query", order_query, 7))'

echo
echo "Now it is dead, so the earlier result serves, marked as degraded:"
troupe exec clerk 'print(await tools.call("order_query", order_query, 7))'

echo
echo "A payment is never retried. It is left for a person:"
review=$(troupe exec clerk 'print((await tools.call("payment_submit", payment_submit, 7))["review_id"])')
troupe review list
troupe review resolve "$review" --note "Paid by bank transfer."
troupe wait clerk

echo
echo "The recovery log:"
troupe shutdown >/dev/null
cat "$TROUPE_HOME/logs/recovery.log"
