#![no_main]

troupe_fuzz::fuzz!(troupe_fuzz::INVITES);
