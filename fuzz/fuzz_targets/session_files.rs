#![no_main]

troupe_fuzz::fuzz!(troupe_fuzz::SESSION_FILES);
