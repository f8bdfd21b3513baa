//! Who gets in. A paired device can run code on every node, so every request passes [`guard`] first.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Extension, Json,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use troupe_protocol::{command::COMMANDS, text};

use crate::{App, devices::Paired, error::Refused};

const WRONG_GUESSES: usize = 10;
const GUESS_WINDOW: Duration = Duration::from_secs(60);
/// The longest that browsers allow.
const COOKIE_DAYS: i64 = 400;
const NAME_BYTES: usize = 60;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types rendered",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub(crate) async fn guard(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let mut response = match admit(&app, &mut request) {
        Ok(()) => next.run(request).await,
        Err(refused) => refused.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn admit(app: &App, request: &mut Request) -> Result<(), Refused> {
    let headers = request.headers();
    let is_own_origin =
        headers.get(header::ORIGIN).is_none() || app.origins.has_origin(value(headers, "origin"));
    if !(app.origins.has_host(value(headers, "host")) && is_own_origin) {
        return Err(Refused::new(
            StatusCode::FORBIDDEN,
            "This is not the dashboard's address. Open the link that `troupe web` prints, or name this address \
             with --public-url.",
        ));
    }
    let path = request.uri().path();
    if path.starts_with("/api") && path != "/api/pair" {
        let paired = device_of(app, headers).ok_or_else(unpaired)?;
        // A browser gives its cookie to every port of the host, so that alone shows no more than the list.
        if path != "/api/agents" && !paired.has_key(key_of(request)) {
            return Err(unpaired());
        }
        request.extensions_mut().insert(Arc::new(paired));
    }
    Ok(())
}

/// An event stream and a picture can have no header, so theirs is in the query.
fn key_of(request: &Request) -> &str {
    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    pairs.find_map(|pair| pair.strip_prefix("key=")).unwrap_or_else(|| value(request.headers(), "troupe-key"))
}

fn device_of(app: &App, headers: &HeaderMap) -> Option<Paired> {
    let name = cookie_name(app);
    let cookies = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut own = cookies.flat_map(Cookie::split_parse).flatten().filter(|cookie| cookie.name() == name);
    own.find_map(|cookie| app.devices.find(cookie.value()))
}

/// For a request that changes something.
pub(crate) fn may_act(paired: &Paired) -> Result<(), Refused> {
    if paired.device.read_only {
        let message = "This device can only look. To act, pair it again with `troupe web pair`.";
        return Err(Refused::new(StatusCode::FORBIDDEN, message));
    }
    Ok(())
}

fn unpaired() -> Refused {
    Refused::new(
        StatusCode::UNAUTHORIZED,
        "This device is not paired. Run `troupe web pair`, and open its link.",
    )
}

pub(crate) fn value<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// It holds the port, since the dashboards on one host share a browser's cookies.
fn cookie_name(app: &App) -> String {
    format!("troupe-{}", app.origins.main().port_or_known_default().unwrap_or_default())
}

#[derive(Deserialize)]
pub(crate) struct Pairing {
    code: String,
}

pub(crate) async fn pair(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
    Json(Pairing { code }): Json<Pairing>,
) -> Result<Response, Refused> {
    // Such as "Linux; Android 14".
    let agent = value(&headers, "user-agent");
    let name = text::head(agent.split(['(', ')']).nth(1).unwrap_or(agent), NAME_BYTES);
    let secrets =
        app.guesses.limit(Instant::now(), || Ok(app.devices.pair(&code, name, troupe_runtime::now())?))?;
    // The new cookie replaces the old, whose device would stay listed with no browser behind it.
    if let Some(old) = device_of(&app, &headers) {
        drop(app.devices.revoke(&old.device.id));
    }
    let origin =
        headers.get(header::ORIGIN).map_or(app.origins.main().as_str(), |_| value(&headers, "origin"));
    let cookie = Cookie::build((cookie_name(&app), secrets.token))
        .path("/api")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(origin.starts_with("https:"))
        .max_age(cookie::time::Duration::days(COOKIE_DAYS));
    Ok(([(header::SET_COOKIE, cookie.to_string())], Json(json!({ "key": secrets.key }))).into_response())
}

/// What the page needs before it starts.
pub(crate) async fn session(
    State(app): State<Arc<App>>,
    Extension(paired): Extension<Arc<Paired>>,
) -> Json<Value> {
    let commands =
        COMMANDS.iter().map(|it| json!({ "name": it.name, "usage": it.usage(), "summary": it.summary }));
    Json(json!({
        "device": paired.device,
        "folder": app.folder,
        "commands": commands.collect::<Value>(),
        "now": troupe_runtime::now(),
    }))
}

/// The times of the latest wrong codes. They are not told apart by address, since behind a proxy all have the same.
#[derive(Default)]
pub(crate) struct Guesses(Mutex<VecDeque<Instant>>);

impl Guesses {
    fn limit<T>(
        &self,
        now: Instant,
        guess: impl FnOnce() -> Result<Option<T>, Refused>,
    ) -> Result<T, Refused> {
        let mut wrong = self.0.lock();
        wrong.retain(|&at| now - at < GUESS_WINDOW);
        if wrong.len() >= WRONG_GUESSES {
            return Err(Refused::new(
                StatusCode::TOO_MANY_REQUESTS,
                "Too many wrong codes. Try again in a minute.",
            ));
        }
        guess()?.ok_or_else(|| {
            wrong.push_back(now);
            let message =
                "That code is wrong, used, or older than 10 minutes. `troupe web pair` prints a new one.";
            Refused::new(StatusCode::UNAUTHORIZED, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_wrong_codes_stop_even_the_right_one_for_a_minute() {
        let (guesses, start) = (Guesses::default(), Instant::now());
        let status = |seconds, guess| {
            guesses
                .limit(start + Duration::from_secs(seconds), || Ok(guess))
                .map_or_else(|no| no.0.as_u16(), |()| 200)
        };
        assert_eq!([None; 10].map(|wrong| status(0, wrong)), [401; 10]);
        assert_eq!([59, 60].map(|seconds| status(seconds, Some(()))), [429, 200]);
    }
}
