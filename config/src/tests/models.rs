use troupe_protocol::models::{Api, Price};

use super::{assert_mentions, load};
use crate::{ConfigError, ModelChoice};

const TWO_PROVIDERS: &str = r#"
    provider = { name = "near", base_url = "http://near.test", model = "big", api_key_env = "NEAR_KEY" }
    providers.far = { base_url = "https://far.test/v2", model = "org/tiny", api_key_env = "FAR_KEY" }
"#;

/// Also checks that the choice's own name leads back to it.
fn choose(config: &str, variables: &[(&str, &str)], name: Option<&str>) -> Result<ModelChoice, ConfigError> {
    let config = load(config, "", variables)?;
    let choice = config.model(name)?;
    assert_eq!(config.model(Some(&choice.to_string())).unwrap(), choice);
    Ok(choice)
}

#[test]
fn only_a_known_provider_counts_as_a_prefix() {
    for (name, chosen) in [
        (None, "near/big"),
        (Some(" small "), "near/small"),
        (Some("far/x"), "far/x"),
        (Some("far/"), "far/org/tiny"),
        (Some("org/x"), "near/org/x"),
        (Some("openai/x"), "near/openai/x"),
        (Some("near/far/x"), "near/far/x"),
    ] {
        assert_eq!(choose(TWO_PROVIDERS, &[], name).unwrap().to_string(), chosen);
    }
    assert_mentions(choose(TWO_PROVIDERS, &[], Some("a\nb")).unwrap_err(), &["one line"]);
}

#[test]
fn a_version_is_added_to_a_path_that_has_none() {
    for (given, used) in [
        ("http://localhost:8080", "http://localhost:8080/v1"),
        ("https://a.test/api/", "https://a.test/api/v1"),
        ("https://v1.test/vendor", "https://v1.test/vendor/v1"),
        (" HTTPS://a.test/v1/ ", "https://a.test/v1"),
        ("https://a.test/v1beta/openai/", "https://a.test/v1beta/openai"),
        ("https://a.test/v4/chat/completions", "https://a.test/v4"),
        ("https://a.test/v1/messages", "https://a.test/v1"),
        ("https://a.test/responses", "https://a.test/responses/v1"),
        ("http://[::1]:9/x?version=2", "http://[::1]:9/x/v1?version=2"),
    ] {
        let choice = choose(&format!("provider.base_url = '{given}'"), &[], Some("m")).unwrap();
        assert_eq!((choice.provider.base_url.as_str(), choice.provider.api_key_env), (used, None));
    }
}

#[test]
fn the_second_spelling_means_the_same() {
    let second = "[harness.llm]\nprovider = 'near'\nbase_url = 'http://near.test'\n\
                  api_key_env = 'NEAR_KEY'\nprimary_model = 'big'";
    assert_eq!(choose(second, &[], None).unwrap(), choose(TWO_PROVIDERS, &[], None).unwrap());
    let error = choose(&format!("provider.model = 'other'\n{second}"), &[], None).unwrap_err();
    assert_mentions(error, &["harness.llm.primary_model", "provider.model"]);
}

#[test]
fn the_first_key_in_the_environment_picks_the_provider() {
    let keys = ["ANTHROPIC", "OPENAI", "GEMINI", "OPENROUTER", "DEEPSEEK"].map(|v| format!("{v}_API_KEY"));
    for first in 0..keys.len() {
        let variables: Vec<_> = keys
            .iter()
            .enumerate()
            .map(|(n, key)| (key.as_str(), if n < first { " " } else { "k" }))
            .collect();
        assert_eq!(choose("", &variables, None).unwrap().provider.api_key_env.as_ref(), Some(&keys[first]));
    }
}

#[test]
fn a_vendor_without_its_key_is_named_unless_a_gateway_may_serve_it() {
    let name = Some("anthropic/x");
    assert_mentions(choose("", &[], name).unwrap_err(), &["export ANTHROPIC_API_KEY"]);
    assert_mentions(choose("", &[("GEMINI_API_KEY", "k")], name).unwrap_err(), &["ANTHROPIC_API_KEY"]);
    assert_eq!(choose("", &[("OPENROUTER_API_KEY", "k")], name).unwrap().provider.name, "openrouter");
    assert_eq!(choose(TWO_PROVIDERS, &[("ANTHROPIC_API_KEY", "k")], name).unwrap().id, "x");
}

#[test]
fn a_base_url_needs_a_model_and_no_key() {
    let url = ("OPENAI_BASE_URL", "http://localhost:1234");
    assert_mentions(choose("", &[url], None).unwrap_err(), &["--model", "OPENAI_MODEL"]);
    assert_eq!(choose("", &[url, ("OPENAI_MODEL", "m")], None).unwrap().id, "m");
    assert_eq!(choose("", &[url], Some("m")).unwrap().provider.api_key_env, None);
    let keyed = choose("", &[url, ("OPENAI_API_KEY", "k")], Some("m")).unwrap().provider;
    assert_eq!(
        (&*keyed.base_url, keyed.api_key_env),
        ("http://localhost:1234/v1", Some("OPENAI_API_KEY".into()))
    );
}

#[test]
fn a_bad_base_url_variable_stops_only_what_depends_on_it() {
    let url = [("OPENAI_BASE_URL", "nowhere")];
    assert_mentions(load("", "", &url).unwrap_err(), &["OPENAI_BASE_URL", "http://"]);
    assert_mentions(load(TWO_PROVIDERS, "", &url).unwrap().warnings.concat(), &["OPENAI_BASE_URL"]);
}

#[test]
fn gaps_are_filled_from_a_preset_a_named_table_or_the_environment() {
    let preset = choose("provider = { name = 'deepseek', max_concurrent_requests = 2 }", &[], None).unwrap();
    assert_eq!(preset.provider.api_key_env.as_deref(), Some("DEEPSEEK_API_KEY"));
    assert_eq!(preset.provider.max_concurrent_requests, 2);

    let tables = "providers.a.base_url = 'http://a.test'\nproviders.b.base_url = 'http://b.test'\n";
    assert_mentions(choose(tables, &[], Some("m")).unwrap_err(), &["provider.name", "a, b"]);
    let named = choose(&format!("{tables}provider.name = 'b'"), &[], Some("m")).unwrap();
    assert_eq!(named.provider.base_url, "http://b.test/v1");
    assert_eq!(choose("providers.a.base_url = 'http://a.test'", &[], Some("m")).unwrap().to_string(), "a/m");

    let gemini = [("GEMINI_API_KEY", "k")];
    assert_eq!(choose("provider.model = 'm'", &gemini, None).unwrap().to_string(), "gemini/m");
    assert_mentions(choose("provider.api_key_env = 'MINE'", &gemini, None).unwrap_err(), &["base_url"]);
}

#[test]
fn with_no_provider_the_error_holds_an_example_that_works() {
    let error = choose("", &[], None).unwrap_err().to_string();
    assert_mentions(&error, &["ANTHROPIC_API_KEY", "OPENAI_BASE_URL", "config.toml"]);
    let (_, example) = error.split_once("\n\n").unwrap();
    assert_eq!(choose(example, &[], None).unwrap().to_string(), "local/MODEL_ID");
}

#[test]
fn key_variables_are_the_configured_and_the_well_known() {
    let names = load(TWO_PROVIDERS, "", &[]).unwrap().key_variables();
    assert_eq!(names.len(), 16);
    assert_mentions(names.join(" "), &["NEAR_KEY", "FAR_KEY", "GEMINI_API_KEY"]);
}

#[test]
fn a_vendor_speaks_its_own_api_and_another_address_chat_completions() {
    let api = |config, variables: &[(&str, &str)]| choose(config, variables, Some("m")).unwrap().provider.api;
    let (anthropic, openai) = (("ANTHROPIC_API_KEY", "k"), ("OPENAI_API_KEY", "k"));
    assert_eq!(api("", &[anthropic]), Api::Anthropic);
    assert_eq!(api("", &[anthropic, ("ANTHROPIC_BASE_URL", "http://a.test")]), Api::Anthropic);
    assert_eq!(api("", &[openai]), Api::OpenaiResponses);
    assert_eq!(api("", &[openai, ("OPENAI_BASE_URL", "http://a.test")]), Api::OpenaiChat);
    assert_eq!(api("provider.api = 'openai-chat'", &[openai]), Api::OpenaiChat);
    assert_eq!(api("provider = { name = 'anthropic', base_url = 'http://a.test' }", &[]), Api::OpenaiChat);
    assert_eq!(api("provider = { api = 'Anthropic', base_url = 'http://a.test' }", &[]), Api::Anthropic);
}

#[test]
fn a_local_server_needs_only_its_name() {
    for (name, port) in [("ollama", 11434), ("llama.cpp", 8080), ("vllm", 8000)] {
        for variables in [&[][..], &[("OPENROUTER_API_KEY", "k")]] {
            let provider = choose("", variables, Some(&format!("{name}/m"))).unwrap().provider;
            assert_eq!(
                (provider.base_url, provider.api_key_env),
                (format!("http://localhost:{port}/v1"), None)
            );
        }
    }
    assert_eq!(load("", "", &[]).unwrap().providers().count(), 0);
    assert_eq!(choose(TWO_PROVIDERS, &[], Some("ollama/m")).unwrap().to_string(), "near/ollama/m");
    let tabled = format!("{TWO_PROVIDERS}\n[providers.ollama]");
    assert_eq!(choose(&tabled, &[], Some("ollama/m")).unwrap().to_string(), "ollama/m");
}

#[test]
fn ollama_is_found_as_its_own_tools_find_it() {
    for (host, url) in [
        ("box.test", "http://box.test:11434/v1"),
        (":9", "http://localhost:9/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://box.test/", "https://box.test/v1"),
    ] {
        assert_eq!(choose("", &[("OLLAMA_HOST", host)], Some("m")).unwrap().provider.base_url, url);
    }
}

#[test]
fn a_models_table_wins_over_its_provider() {
    let config = r#"
        [provider]
        base_url = "http://a.test"
        model = "big"
        context_window = 1000
        price = { input = 3, output = 15, cache_read = 0.3 }
        [provider.models."org/mini-1.5"]
        max_output_tokens = 50
        price = { input = 0, output = 0.5 }
    "#;
    let traits = |name| {
        let choice = choose(config, &[], name).unwrap();
        (choice.context_window(), choice.max_output_tokens(), choice.price())
    };
    let price =
        |input, output, cache_read| Some(Price { input, output, cache_read, cache_write: None, long: None });
    assert_eq!(traits(None), (Some(1000), None, price(3.0, 15.0, Some(0.3))));
    assert_eq!(traits(Some("org/mini-1.5")), (Some(1000), Some(50), price(0.0, 0.5, None)));
    let models = choose(config, &[], None).unwrap().provider.configured_models();
    assert_eq!(
        models.iter().map(|m| &m.selector).collect::<Vec<_>>(),
        ["default/big", "default/org/mini-1.5"]
    );

    assert_mentions(load("provider.price.input = 1", "", &[]).unwrap_err(), &["provider.price.output"]);
    assert_mentions(
        load("[provider.models.gpt-5.5]\ncontext_window = 9", "", &[]).unwrap_err(),
        &["in quotes"],
    );
}

#[test]
fn a_proxy_may_lack_its_scheme_or_be_turned_off() {
    for (given, used) in
        [("p.test:3128", "http://p.test:3128"), ("https://p.test", "https://p.test"), (" ", "")]
    {
        let config = format!("provider = {{ name = 'openai', proxy = '{given}' }}");
        assert_eq!(choose(&config, &[], None).unwrap().provider.proxy.unwrap(), used);
    }
}

#[test]
fn a_hosts_key_finds_it_and_makes_it_the_default_only_if_nothing_else_is_set_up() {
    let default = |config, variables: &[(&str, &str)]| choose(config, variables, None).unwrap().to_string();
    let groq = ("GROQ_API_KEY", "k");
    assert_eq!(default("", &[groq]), "groq/openai/gpt-oss-120b");
    assert_eq!(default("", &[groq, ("OPENAI_BASE_URL", "http://near"), ("OPENAI_MODEL", "m")]), "openai/m");
    assert_eq!(default("[providers.own]\nbase_url = 'http://near'\nmodel = 'm'", &[groq]), "own/m");
}

#[test]
fn anthropics_token_serves_alone_and_wins_at_another_address() {
    let (key, token) = (("ANTHROPIC_API_KEY", "k"), ("ANTHROPIC_AUTH_TOKEN", "t"));
    let variable = |set: &[(&str, &str)]| choose("", set, None).unwrap().provider.api_key_env.unwrap();
    let elsewhere = ("ANTHROPIC_BASE_URL", "http://near");
    assert_eq!(
        [variable(&[token]), variable(&[key, token]), variable(&[key, token, elsewhere])],
        [token.0, key.0, token.0]
    );
}
