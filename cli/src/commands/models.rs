//! `model list`: what the node's providers offer.

use troupe_protocol::{client::Request, models::ModelInfo};

use crate::{
    arguments::Format,
    connection::{LocalHome, unpack},
    failure::Result,
    terminal::{table, text},
};

pub(super) async fn list(local: &LocalHome, query: String, format: Format) -> Result {
    let none = match query.trim() {
        "" => "no models; `troupe login` adds a provider".to_owned(),
        query => format!("no model matches {query:?}; `troupe model list` shows them all"),
    };
    let models = unpack!(local.call(Request::Models { query }).await?, Models { models });
    let headings = ["MODEL", "CONTEXT", "OUTPUT", "$/M IN", "$/M OUT"];
    format.print_list(&models, &table::with_headings(headings, models.iter().map(row)), &none)
}

fn row(model: &ModelInfo) -> [String; 5] {
    let known = |value: Option<String>| value.unwrap_or_else(|| "-".to_owned());
    // Rounded, because prices converted from per-token figures carry floating-point noise.
    let dollars = |price: f64| ((price * 1e4).round() / 1e4).to_string();
    [
        text::one_line(&model.selector),
        known(model.context_window.map(text::tokens)),
        known(model.max_output_tokens.map(text::tokens)),
        known(model.price.map(|price| dollars(price.input))),
        known(model.price.map(|price| dollars(price.output))),
    ]
}
