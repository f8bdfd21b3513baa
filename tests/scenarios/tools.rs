//! Tools under rules, steps that run once, and reviews.

use crate::support::*;

/// `failing(...)` raises each exception given in turn and then answers. `calls` has every call's arguments.
const HELPERS: &str = "
import asyncio, functools, gate, json, os, threading, urllib.error
calls = []
def failing(*errors):
    left = list(errors)
    def tool(*args):
        calls.append(args)
        if left: raise left.pop(0)
        return ['real', *args]
    return tool
def dead(*args):
    calls.append(args)
    raise ConnectionError('down')
def http(status, **headers):
    return urllib.error.HTTPError('http://shop', status, 'no', headers, None)";

const QUICK: &str = "[harness.retry]\ninitial_delay_ms = 1\njitter_ms = 0\n";
const NO_BREAKER: &str = "[harness.circuit_breaker]\nfail_threshold = 1000\n";

/// A stage with the agent `clerk`.
fn stage_with(config: &str, tools: Value) -> Stage {
    let stage = Stage::new();
    stage.configure(&format!("{QUICK}{config}"));
    stage.settings(json!({"tools": tools}));
    hire(&stage, "clerk");
    stage
}

fn hire(home: &Home, name: &str) {
    home.ask(name);
    home.exec(name, HELPERS);
}

/// One field of the recovery log's lines of one kind, once there are `count` of them.
#[track_caller]
fn logged(home: &Home, event: &str, field: &str, count: usize) -> Vec<Value> {
    until_some(&format!("the log has {count} of {event}"), || {
        let lines = json_log(home.path.join("logs/recovery.log"));
        let found = lines.iter().filter(|line| line["event"] == event).map(|line| line[field].clone());
        Some(found.collect::<Vec<_>>()).filter(|found| found.len() >= count)
    })
}

#[track_caller]
fn reviews(home: &Home) -> Vec<Value> {
    serde_json::from_value(home.run(&["review", "list", "--json"]).json()).unwrap()
}

#[test]
fn kinds_come_from_types_and_statuses_and_decide_what_is_retried() {
    let stage =
        stage_with(NO_BREAKER, json!({"flaky": {"retryable": true}, "pay": {"fallback": "manual_review"}}));
    let each = "
wrapped = RuntimeError('wrapped'); wrapped.__cause__ = TimeoutError()
for error in [http(429, **{'Retry-After': '0.05'}), http(503), http(504), http(404), wrapped,
              urllib.error.URLError(ConnectionRefusedError()), json.JSONDecodeError('', '', 0),
              ValueError('timeout: 429 rate limit')]:
    assert await tools.call('flaky', failing(error), 1) == ['real', 1]";
    stage.exec("clerk", each);
    let (down, other) = ("service_unavailable", "tool_error");
    let kinds = ["rate_limit", down, "timeout", other, "timeout", down, "format_error", other];
    assert_eq!(logged(&stage, "retry", "fault", 8), kinds);
    assert_eq!(logged(&stage, "retry", "delay_ms", 8)[..2], [50, 1]);

    let attempts = |tool: &str, function: &str, raises: &str| {
        stage.raised("clerk", &format!("calls.clear(); await tools.call('{tool}', {function})")).has(raises);
        stage.exec("clerk", "len(calls)")
    };
    assert_eq!(attempts("flaky", "dead", "ConnectionError: down"), "3");
    assert_eq!(attempts("flaky", "failing(http(429, **{'Retry-After': '3000'}))", "429"), "1");
    assert_eq!(attempts("unruled", "dead", "ConnectionError: down"), "1");
    for tool in ["flaky", "pay"] {
        assert_eq!(
            attempts(tool, "failing(tools.BusinessError('no funds'))", "BusinessError: no funds"),
            "1"
        );
    }
    stage.configure(&format!("{QUICK}retry_on = ['timeout']\n{NO_BREAKER}"));
    assert_eq!(attempts("flaky", "dead", "ConnectionError"), "1");
    stage.settings(json!({
        "tools": {"flaky": {"retryable": true, "fallback": "manual_review"}},
        "fault_classification": {"timeout": {"recoverable": false}},
    }));
    assert_eq!(attempts("flaky", "failing(TimeoutError())", "TimeoutError"), "1");
    assert_eq!(reviews(&stage), [] as [Value; 0]);
}

#[test]
fn a_timeout_cancels_an_async_function_and_says_that_a_plain_one_may_run_on() {
    let stage = stage_with("", json!({"slow": {"timeout_ms": 50}, "roomy": {"timeout_ms": 600_000}}));
    let hang = "
async def hang():
    try: await asyncio.Event().wait()
    finally: calls.append('cancelled')
await tools.call('slow', hang)";
    stage.raised("clerk", hang).has("TimeoutError: slow gave no answer within 0.05 s");
    assert_eq!(stage.exec("clerk", "calls"), "['cancelled']");
    stage.raised("clerk", "await tools.call('slow', threading.Event().wait)").has("may still be running");
    let details = logged(&stage, "degrade", "detail", 2);
    text(&details[0]).lacks("may still be running");
    text(&details[1]).has("may still be running");

    let forms =
        "[await tools.call('roomy', f, 0) for f in (str, asyncio.sleep, lambda n: asyncio.sleep(n, 'x'))]";
    assert_eq!(stage.exec("clerk", forms), "['0', None, 'x']");
}

#[test]
fn an_idempotent_tool_gets_one_key_for_all_attempts_of_a_call() {
    let rule = json!({"retryable": true, "idempotent": true, "fallback": "manual_review"});
    let stage = stage_with(NO_BREAKER, json!({"pay": rule}));
    let pay = "
def pay(order, idempotency_key=None): dead(idempotency_key)
for arguments in [(7,), (7,), (7, 'mine')]: await tools.call('pay', pay, *arguments)
assert await tools.call('pay', failing(), 7) == ['real', 7]
print(json.dumps([key for key, in calls[:9]]))";
    let keys: Vec<Value> = serde_json::from_str(&stage.exec("clerk", pay)).unwrap();
    let reviewed = reviews(&stage).into_iter().flat_map(|review| vec![review["idempotency_key"].clone(); 3]);
    assert_eq!(keys, reviewed.collect::<Vec<_>>());
    assert!(keys[0].is_string() && keys[0] != keys[3] && keys[6] == "mine", "{keys:?}");
}

#[test]
fn fallbacks_serve_in_order_and_the_cache_outlives_the_kernel_but_not_its_life() {
    let order =
        format!("{NO_BREAKER}[harness.degrade]\ntool_fallback_order = ['readonly_api', 'manual_review']");
    let stage = stage_with(&order, json!({"query": {"fallback": "cache", "cache_ttl_seconds": 3600}}));
    stage.exec("clerk", "(await tools.call('query', failing(), {'a': 1, 'b': 2})).append('changed later')");
    stage.end_node(Signal::KILL);
    stage.exec("clerk", HELPERS);
    let served = |arguments: &str| {
        let show = "print(r['degraded'], r['tool'], r['source'], r['value'])";
        stage.exec("clerk", &format!("r = await tools.call('query', dead, {arguments}); {show}"))
    };
    let same = "{'b': 2, 'a': 1}, readonly_api=len";
    assert_eq!(served(same), "True query cache ['real', {'a': 1, 'b': 2}]");
    assert_eq!(served("{'a': 1}, readonly_api=len"), "True query readonly_api 1");
    assert_eq!(served("{'a': 1}, readonly_api=dead"), "True query manual_review None");
    assert_eq!(logged(&stage, "degrade", "source", 3), ["cache", "readonly_api", "manual_review"]);

    stage.settings(json!({"tools": {"query": {"fallback": "cache", "cache_ttl_seconds": 1}}}));
    until("the result is too old", || served(same) == "True query readonly_api 2");

    stage.exec("clerk", "for n in range(1100): await tools.call('query', str, n)");
    let kept = files_under(stage.session_dir("clerk").join("tool-cache")).len();
    assert!((900..=1000).contains(&kept), "{kept}");
}

#[test]
fn agents_share_a_breaker_and_a_probe_that_dies_gives_its_place_back() {
    let breaker = |seconds: u32| {
        format!(
            "[harness.circuit_breaker]\nfail_threshold = 2\nhalf_open_probes = 1\nreset_timeout_seconds = {seconds}"
        )
    };
    let stage = stage_with(&breaker(3600), json!({"shop": {"retryable": true}}));
    hire(&stage, "other");
    stage.raised("clerk", "await tools.call('shop', dead)").has("ConnectionError");
    assert_eq!(stage.exec("clerk", "len(calls)"), "2");
    let call = "await tools.call('shop', failing())";
    stage.raised("other", call).has("circuit breaker is open");
    assert_eq!(stage.exec("other", "await tools.call('elsewhere', len, calls)"), "0");

    stage.configure(&breaker(1));
    let kernel = stage.kernel_pid("clerk");
    let probe = "
while True:
    try: await tools.call('shop', gate.wait, 'probe')
    except RuntimeError: await asyncio.sleep(0.05)";
    let probing = stage.start(&["exec", "clerk", probe]);
    stage.gates.reached("probe");
    stage.raised("other", call).has("Other calls are testing it");
    signal(kernel, Signal::KILL);
    drop(probing.end());
    until("another probe may run", || stage.run(&["exec", "other", call]).code == Some(0));
    assert_eq!(logged(&stage, "breaker", "state", 3), ["open", "half_open", "closed"]);
}

#[test]
fn a_step_runs_once_through_a_crash_and_an_unfinished_one_only_on_request() {
    let stage = stage_with("", json!({}));
    let charge = "await tools.step('charge', lambda: {open('charges', 'a').write('x')})";
    assert_eq!(stage.exec("clerk", charge), "{1}");
    let cut = stage.start(&["exec", "clerk", "await tools.step('cut', gate.wait, 'step')"]);
    stage.gates.reached("step");
    stage.kill_keeper();
    drop(cut.end());

    assert_eq!((stage.exec("clerk", charge), read(stage.work.join("charges"))), ("{1}".into(), "x".into()));
    stage.raised("clerk", "await tools.step('cut', int, 1)").has("began and never finished");
    assert_eq!(
        stage.exec("clerk", "[await tools.step('cut', int, n, retry=True) for n in (2, 3)]"),
        "[2, 2]"
    );

    stage.exec("clerk", HELPERS);
    stage.raised("clerk", "await tools.step('raises', dead)").has("ConnectionError");
    stage.raised("clerk", "await tools.step('raises', dead)").has("retry=True");
    let twice = "await asyncio.gather(*(tools.step('twice', asyncio.sleep, 0, retry=True) for _ in 'ab'))";
    stage.raised("clerk", twice).has("is running now");
    for (make, why) in [("lambda: bytes(2 << 20)", "limit of 1 MiB"), ("threading.Lock", "pickle")] {
        stage.exec("clerk", &format!("assert await tools.step('{why}', {make})")).has(why);
        stage
            .raised("clerk", &format!("await tools.step('{why}', dead, retry=True)"))
            .has("is not run again");
    }
}

#[test]
fn reviews_and_steps_move_with_their_agent_and_any_node_resolves_a_review_once() {
    let stage = Stage::new();
    stage.settings(json!({"tools": {"pay": {"fallback": "manual_review"}}}));
    let _near = stage.listen();
    let (far, node) = stage.join("far");
    hire(&stage, "clerk");
    let open = "await tools.step('s', int, 1); print((await tools.call('pay', dead, 'order-7')).review_id)";
    let id = stage.exec("clerk", open);
    far.until_listed("clerk", "node", "near");
    assert_eq!((&reviews(&far)[0]["id"], &reviews(&far)[0]["arguments"]), (&json!(id), &json!("'order-7'")));

    stage.ok(&["move", "clerk", "--to", "far"]);
    assert_eq!(stage.exec("clerk", "await tools.step('s', int, 2)"), "1");
    node.kill();
    stage.until_node("far", "down");
    stage.run(&["review", "list"]).remarks().has("node far");
    stage.run(&["review", "resolve", &id]).fails(1).has("down");
    let _node = far.serve(&[]);
    stage.until_node("far", "up");

    assert_eq!(reviews(&stage).len(), 1);
    stage.ok(&["review", "resolve", &id, "--note", "paid by hand"]);
    far.run(&["review", "resolve", &id, "--note", "again"]).fails(1).has("already resolved");
    far.wait("clerk");
    stage.model.last("clerk").heard().has_once("paid by hand").has("pay('order-7')").lacks("\nagain");
    assert_eq!(reviews(&stage), [] as [Value; 0]);
}

#[test]
fn secrets_stay_out_of_steps_reviews_the_cache_and_the_log() {
    let (stage, secret) = (Stage::new(), "tok-0123456789-abcdefghij");
    stage.settings(json!({"tools": {"pay": {"fallback": "manual_review"}, "query": {"fallback": "cache"}}}));
    stage.run_with(&[("SHOP_TOKEN", secret)], &["-p", "--name", "clerk", "clerk"]).ok();
    stage.exec("clerk", HELPERS);
    let spread = "
token = os.environ['SHOP_TOKEN']
assert await tools.step('s', str, token) == await tools.step('s', dead) == token
assert await tools.call('query', str, token) == (await tools.call('query', dead, token)).value
await tools.call('pay', failing(ValueError(token)), token);";
    stage.exec("clerk", spread);
    assert_eq!(reviews(&stage)[0]["error"], "ValueError: $SHOP_TOKEN");
    logged(&stage, "degrade", "source", 2);
    for file in files_under(&stage.path) {
        assert!(!read(&file).contains(secret), "{}", file.display());
    }
}

#[test]
fn a_providers_key_stays_out_of_steps_the_cache_and_texts_that_are_cut() {
    let (stage, key) = (Stage::new(), "sk-found-0123456789-abcdefghij");
    stage.configure("api_key_env = 'WORK_KEY'");
    stage.settings(json!({
        "tools": {"pay": {"fallback": "manual_review"}, "query": {"fallback": "cache"}},
        "runtime": {"enable_snapshot": false},
    }));
    write(stage.work.join(".env"), key);
    stage.run_with(&[("WORK_KEY", key)], &["-p", "--name", "clerk", "clerk"]).ok();
    stage.exec("clerk", HELPERS);
    let spread = "
key = open('.env').read()
assert await tools.step('s', str, key) == await tools.call('query', str, key) == key
await tools.call('pay', failing(ValueError('x' * 570 + key)), 'x' * 580 + key);";
    stage.exec("clerk", spread);
    stage.raised("clerk", "await tools.step('s', dead)").has("it held a provider's key");
    stage.raised("clerk", "await tools.call('query', dead, key)").has("ConnectionError");
    text(&reviews(&stage)[0]["error"]).has("x[key]");
    logged(&stage, "degrade", "source", 2);
    for file in files_under(&stage.path) {
        assert!(!read(&file).contains(&key[..12]), "{}", file.display());
    }
}

#[test]
fn bad_arguments_are_refused_and_a_projects_own_tools_folder_still_imports() {
    let stage = stage_with("", json!({}));
    for (code, error) in [
        ("tools.call('t', dead, retries=3)", "TypeError"),
        ("tools.call('t', asyncio.sleep(0))", "pass the function"),
        ("tools.call('', dead)", "ValueError"),
        ("tools.step('k' * 513, dead)", "512 bytes"),
        ("tools.step('k', dead, retry='no')", "TypeError"),
    ] {
        stage.raised("clerk", &format!("await {code}")).has(error);
    }
    write(stage.work.join("tools/lint.py"), "LEVEL = 3");
    assert_eq!(stage.exec("clerk", "from tools.lint import LEVEL; LEVEL, calls"), "(3, [])");
    assert_ne!(stage.run(&["review", "resolve", "nonsense"]).code, Some(0));
}
