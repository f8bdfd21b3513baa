#![no_main]

troupe_fuzz::fuzz!(troupe_fuzz::PEER_FRAMES);
