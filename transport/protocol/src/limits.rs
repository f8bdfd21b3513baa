//! The fixed limits that more than one crate enforces. Each is a maximum.

/// One message between agents, or from a user to an agent.
pub const MESSAGE_BYTES: usize = 256 * 1024;
/// Messages that wait for one receiver.
pub const WAITING_MESSAGES: usize = 1_000;
/// A task, or the prompt of a plain query.
pub const PROMPT_BYTES: usize = 4 * 1024 * 1024;
/// The value that a new agent finds in its `context` variable.
pub const CONTEXT_BYTES: u64 = 1024 * 1024 * 1024;
/// The history that a fork copies, and a session file that is loaded.
pub const HISTORY_BYTES: u64 = 256 * 1024 * 1024;
/// One frame of the client, peer or kernel protocol.
pub const FRAME_BYTES: usize = 32 * 1024 * 1024;
/// Children of one parent that have not been deleted.
pub const CHILDREN: usize = 10_000;
/// The name of an agent or a node.
pub const NAME_CHARS: usize = 64;
/// One picture, as base64, which is what the strictest API allows.
pub const IMAGE_BYTES: usize = 5 * 1024 * 1024;
/// The most pictures in one cell or message. Those of a message must together fit in [`IMAGE_BYTES`].
pub const CELL_IMAGES: usize = 4;
