//! What a model is told of the machine.

use std::{env::consts, fs, sync::LazyLock};

/// Such as `Debian GNU/Linux 12 (bookworm), x86_64`.
pub(crate) fn description() -> &'static str {
    static DESCRIPTION: LazyLock<String> = LazyLock::new(|| {
        let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
        let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
        let name = name.map(|name| name.trim_matches('"')).filter(|name| !name.is_empty());
        match name {
            Some(name) if name.contains("Linux") => format!("{name}, {}", consts::ARCH),
            Some(name) => format!("{name}, {} {}", consts::OS, consts::ARCH),
            None => format!("{} {}", consts::OS, consts::ARCH),
        }
    });
    &DESCRIPTION
}
