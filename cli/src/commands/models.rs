//! `model list`: what the node's providers offer.

use troupe_protocol::{client::Request, models::ModelInfo};

use crate::{
    arguments::Format,
    failure::Result,
    session::{Place, Session, unpack},
    terminal::{self, table, text},
};

pub(super) async fn list(place: &Place, query: String, format: Format) -> Result {
    let request = Request::Models { query: query.clone() };
    let models = unpack!(Session::open(place).await?.call(&request).await?, Models { models });
    if format.json {
        return terminal::print_json(&models);
    }
    if models.is_empty() {
        terminal::note(&match query.trim() {
            "" => "no models; `troupe login` adds a provider".to_owned(),
            query => format!("no model matches {query:?}; `troupe model list` shows them all"),
        });
        return Ok(());
    }
    let headings = ["MODEL", "CONTEXT", "OUTPUT", "$/M IN", "$/M OUT"];
    terminal::print_lines(&table::with_headings(headings, models.iter().map(row)))
}

fn row(model: &ModelInfo) -> [String; 5] {
    let known = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
    // A price that a server gave for one token has picked up rounding errors.
    let dollars = |price: f64| ((price * 1e4).round() / 1e4).to_string();
    [
        text::one_line(&model.selector),
        known(model.context_window.map(text::tokens)),
        known(model.max_output_tokens.map(text::tokens)),
        known(model.price.map(|price| dollars(price.input))),
        known(model.price.map(|price| dollars(price.output))),
    ]
}
