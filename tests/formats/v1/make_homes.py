"""How `homes.tar.gz`, `shown.json` and `export.jsonl` were made: make_homes.py TROUPE OUTPUT_FOLDER.

Three nodes run under /tmp/troupe-v1. `oak` holds most of the agents, and is the standby of a family on `elm`.
`ash` is the third voter. `elm` is left out of the archive, as a node that was lost.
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
ROOT = Path("/tmp/troupe-v1")
PORTS = {"oak": 24611, "ash": 24612, "elm": 24613}
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "HOME": f"{ROOT}/user",
    "XDG_CACHE_HOME": f"{ROOT}/cache",
    "TZ": "Europe/Lisbon",
}

# For each task, the model's replies in turn. A list holds a cell.
SCRIPTS = {
    "lead": [
        [
            "import datetime, decimal\n"
            "ports = [80, 443]\n"
            "table = {'é世': (1, 2.5, None), 'raw': b'\\x00\\xff', 'set': {3}}\n"
            "same = ports\n"
            "day, price = datetime.date(2020, 2, 29), decimal.Decimal('1.10')\n"
            "def double(x): return 2 * x"
        ],
        [
            "scout = await rlm('scout', name='scout', workspace='worktree', context={'depth': 3})\n"
            "print(await scout.result())"
        ],
        "the scout is back",
    ],
    "scout": [["open('found.txt', 'w').write('a well\\n')"], "found a well"],
    "elder": [["print('early' + '-mark', 'lorem ' * 100)"], "first answer", "second answer"],
    "busy": [["import time; open('began', 'a').write('x'); time.sleep(600)"]],
    "clock": ["wound"],
    "almanac": ["noted"],
    "twin": [["count = 41; open('twin.txt', 'w').write('copied\\n')"], "twin is ready"],
}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        step = "the gist so far"
        if "tools" in request:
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


def start(node, *arguments, **options):
    environment = {**ENVIRONMENT, "TROUPE_HOME": f"{ROOT}/{node}"}
    folder = ROOT / ("elm-work" if node == "elm" else "work")
    return subprocess.Popen([TROUPE, *arguments], env=environment, cwd=folder, text=True, **options)


def troupe(*arguments, node="oak", piped=""):
    process = start(node, *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    output = process.communicate(piped, timeout=120)[0]
    assert process.returncode == 0, (arguments, output)
    return output.strip()


def listed(*arguments):
    return json.loads(troupe(*arguments, "--json"))


def agent(name):
    return next(row for row in listed("list", "--all") if row["name"] == name)


def until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def write(path, text):
    (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / path).write_text(text)


def configure(node, port):
    write(
        f"{node}/config.toml",
        f"[provider]\nname = 'scripted'\nmodel = 'main'\nbase_url = 'http://127.0.0.1:{port}/v1'\n"
        "context_window = 64000\n\n[runtime]\nmax_rlm_depth = 2\n\n[cluster]\nfailover_after_seconds = 5\n",
    )


def serve(node, *options):
    nodes.append(start(node, "serve", "--name", node, "--listen", f"127.0.0.1:{PORTS[node]}", *options))
    until(lambda: start(node, "status", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait() == 0)


def fill(port):
    write("work/notes.txt", "dig here\n")
    write("elm-work/plan.txt", "stay alive\n")
    write("oak/settings.json", json.dumps({"tools": {"ledger": {"fallback": "manual_review"}}}))
    write("oak/skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets someone.\n---\nCall it.\n")
    write("oak/skills/greet/pyproject.toml", "[project]\nname = 'greet'\nversion = '1'\n")
    write("oak/skills/greet/src/greet/__init__.py", "async def run(name):\n    return f'hello, {name}'\n")
    write("context.txt", "a long document\n")
    configure("oak", port)
    configure("elm", port)
    troupe("login", "scripted", piped="a-throwaway-test-key")
    serve("oak", "--label", "soil=clay")
    # With no model yet, `ash` is passed over as a standby.
    serve("ash", "--join", troupe("node", "invite"))
    serve("elm", "--join", troupe("node", "invite"))
    until(lambda: sum(node["voter"] for node in listed("node", "list")) == 3)

    troupe("-p", "--name", "lead", "--context", f"{ROOT}/context.txt", "--budget", "900000", "lead")
    troupe("exec", "lead", "rlm.harness.create_memory('Wells', 'The well is north.')")
    troupe("exec", "lead", "rlm.harness.create_prompt_note('Tone', 'Be brief.', global_=True)")
    troupe("exec", "lead", "await tools.step('dig', lambda: 'dug once')")
    troupe("exec", "lead", "await tools.call('ledger', lambda: 1 / 0)")
    # From here on the only copy of the skill is its bundle.
    shutil.rmtree(ROOT / "oak/skills")

    troupe("-p", "--name", "elder", "elder")
    troupe("send", "elder", "go on")
    troupe("wait", "elder")
    troupe("command", "elder", "/compact")
    until(lambda: "the gist so far" in troupe("log", "elder"))
    troupe("command", "elder", f"/export {ROOT}/export.jsonl")
    shutil.copyfile(ROOT / "export.jsonl", OUTPUT / "export.jsonl")

    troupe("-p", "--name", "twin", "--replicas", "2", "twin", node="elm")
    until(lambda: list(Path(agent("twin")["session_dir"]).glob("snapshots/*.snapshot")))
    troupe("exec", "twin", "pass")
    until(lambda: agent("twin")["standby"] == {"node": "oak", "lag_millis": 0})
    configure("ash", port)

    troupe("spawn", "--name", "busy", "--goal", "Fill the trough", "busy")
    until((ROOT / "work/began").exists)
    troupe("send", "busy", "steer left", "--mode", "steer")
    troupe("send", "busy", "then rest", "--mode", "follow_up")

    troupe("-p", "--name", "almanac", "almanac")
    troupe("schedule", "add", "almanac", "0 9 29 2 *", "--", "leap day")
    troupe("schedule", "add", "almanac", "2999-01-01T00:00:00Z", "--", "far off")
    troupe("-p", "--name", "clock", "clock")
    troupe("schedule", "add", "clock", "in 5s", "--", "ring once")

    shown = {"list --all": listed("list", "--all")}
    for command in ["schedule list", "review list", "harness list", "harness list --agent lead"]:
        shown[command] = listed(*command.split())
    for name in ["lead", "scout", "elder", "busy", "twin"]:
        shown[f"log {name}"] = [json.loads(line) for line in troupe("log", name, "--json").splitlines()]
    (OUTPUT / "shown.json").write_text(json.dumps(shown, indent=1, ensure_ascii=False) + "\n")


def anonymous(entry):
    if entry.name.endswith((".log", ".sock", ".pid", "/kernels", "__pycache__")):
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


ROOT.mkdir()
(ROOT / "user").mkdir()
(ROOT / "cache").symlink_to(Path.home() / ".cache")
server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
nodes = []
try:
    fill(server.server_port)
finally:
    # Unlike `troupe shutdown`, SIGTERM leaves all work to go on.
    for process in nodes:
        process.terminate()
    for process in nodes:
        process.wait()
with tarfile.open(OUTPUT / "homes.tar.gz", "w:gz") as archive:
    for name in ["oak", "ash", "work"]:
        archive.add(ROOT / name, name, filter=anonymous)
shutil.rmtree(ROOT)
