"""How `home.tar.gz` and `shown.json` were made: make_home.py TROUPE OUTPUT_FOLDER.

One node runs under /tmp/troupe-v2, and shelves every family that it can.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TROUPE, OUTPUT = sys.argv[1], Path(sys.argv[2])
ROOT = Path("/tmp/troupe-v2")
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "HOME": f"{ROOT}/user",
    "XDG_CACHE_HOME": f"{ROOT}/cache",
    "TROUPE_HOME": f"{ROOT}/yew",
}

# For each task, the model's replies in turn. A list holds a cell.
SCRIPTS = {
    "lead": [["ports = [80, 443]; print(await (await rlm('scout', name='scout')).result())"], "all is well"],
    "scout": ["found a well"],
    "halted": ["halting"],
    "roused": ["dozing", "up again"],
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        step = SCRIPTS[request["messages"][1]["content"].strip().splitlines()[-1]].pop(0)
        message = {"content": step}
        if isinstance(step, list):
            call = {"name": "ipython", "arguments": json.dumps({"code": step[0]})}
            message = {"tool_calls": [{"id": f"call_{len(request['messages'])}", "function": call}]}
        usage = {"prompt_tokens": 100, "completion_tokens": 7}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}], "usage": usage}).encode())

    def log_message(self, *_):
        pass


def troupe(*arguments):
    options = {"env": ENVIRONMENT, "cwd": ROOT / "work", "stdin": subprocess.DEVNULL, "timeout": 120}
    return subprocess.run([TROUPE, *arguments], capture_output=True, text=True, check=False, **options)


def until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def fill():
    until(lambda: troupe("status").returncode == 0)
    for name in ["lead", "halted", "roused"]:
        troupe("-p", "--name", name, name).check_returncode()
    troupe("stop", "halted").check_returncode()
    until(lambda: "(4 agents)" in troupe("list").stderr)
    # Its row is then in both tables, and the shelf's is out of date.
    troupe("schedule", "add", "roused", "2999-01-01T00:00:00Z", "--", "far off").check_returncode()
    troupe("-p", "--resume", "roused", "wake up").check_returncode()
    shown = json.loads(troupe("list", "--all", "--json").stdout)
    (OUTPUT / "shown.json").write_text(json.dumps(shown, indent=1) + "\n")


def anonymous(entry):
    if entry.name.endswith((".log", ".sock", ".pid", "/kernels", "/packages", "/reserve", "__pycache__")):
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


ROOT.mkdir()
for folder in ["user", "work", "yew"]:
    (ROOT / folder).mkdir(mode=0o700)
(ROOT / "cache").symlink_to(Path.home() / ".cache")
server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
(ROOT / "yew/config.toml").write_text(
    f"[provider]\nname = 'scripted'\nmodel = 'main'\nbase_url = 'http://127.0.0.1:{server.server_port}/v1'\n"
    "\n[runtime]\nsleepers_in_memory = 0\n\n[repl]\nidle_seconds = 1\n"
)
node = subprocess.Popen([TROUPE, "serve", "--name", "yew"], env=ENVIRONMENT)
try:
    fill()
finally:
    node.terminate()
    node.wait()
with tarfile.open(OUTPUT / "home.tar.gz", "w:gz") as archive:
    for name in ["yew", "work"]:
        archive.add(ROOT / name, name, filter=anonymous)
shutil.rmtree(ROOT)
