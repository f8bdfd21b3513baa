//! A transcript as one HTML page, with no script and nothing to fetch. All text in it is escaped.

use jiff::tz::TimeZone;
use troupe_protocol::{
    client::AgentInfo,
    conversation::CellStatus,
    transcript::{Entry, Item},
};

use crate::terminal::{text, transcript};

const STYLE: &str = include_str!("page.css");
pub(super) const BOTTOM: &str = "</main>\n</body>\n</html>\n";

pub(super) fn top(agent: &AgentInfo) -> String {
    let [name, model, cwd] = [&agent.name, &agent.model, &agent.cwd].map(|text| escape(text));
    format!(
        r#"<!DOCTYPE html>
<html>
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}</title>
<style>
{STYLE}</style>
</head>
<body>
<header><h1>{name}</h1><p>{model} in {cwd}</p></header>
<main>
"#
    )
}

pub(super) fn entry(entry: &Entry, zone: &TimeZone) -> String {
    let (time, mut html) = (transcript::time(entry, zone), String::new());
    transcript::sections(entry, |_, heading, body| {
        let class = match (&entry.item, heading) {
            (Item::Heard(_), _) => "heard",
            (Item::Reply { .. }, "reply") => "reply",
            (Item::Reply { .. }, "cell") | (Item::Exec { .. }, _) => "cell",
            (Item::Result { result, .. }, _) if result.status == CellStatus::Ok => "result",
            (Item::Result { .. }, _) => "error",
            (Item::Compacted(_), _) => "compacted",
            _ => "aside",
        };
        html += &format!("<section class=\"{class}\"><h2>{} <time>{time}</time></h2>", escape(heading));
        if !body.trim().is_empty() {
            html += &format!("<pre dir=\"auto\">\n{}</pre>", escape(body.trim_end()));
        }
        html += "</section>\n";
    });
    html
}

fn escape(foreign: &str) -> String {
    text::escape(foreign)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
