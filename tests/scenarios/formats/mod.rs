//! What was stored in `tests/formats` opens as it did then, a newer format is refused, and no input upsets a
//! decoder.

mod frames;
mod homes;
mod mutations;
