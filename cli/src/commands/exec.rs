//! `exec`: a cell from the user. It is never sent twice.

use troupe_protocol::{
    client::{Reply, Request},
    conversation::CellStatus,
};

use crate::{
    connection::{Connection, Flow, LocalHome, unpack},
    failure::{Exit, Result},
    prompt, terminal,
};

pub(super) async fn run(local: &LocalHome, agent: String, code: String) -> Result {
    let code = prompt::text_or_stdin(code).await?;
    let mut node = Connection::open(local).await?;
    // Output is read even after stdout closes, because disconnecting would interrupt the cell.
    let request = Request::Exec { agent, code };
    let mut mid_line = false;
    let attempt = node.attempt(&request, |reply| match reply {
        Reply::Output { text } => {
            mid_line = !text.ends_with('\n');
            terminal::print(&text).map(|_| Flow::More)
        }
        _ => Ok(Flow::More),
    });
    let attempt = attempt.await;
    let is_whole = attempt == Ok(Some(Reply::Executed { status: CellStatus::Ok }));
    if mid_line && !is_whole {
        terminal::print("\n")?;
    }
    let Some(reply) = attempt? else {
        return Err(Exit::Failed.because(
            "the node or the agent restarted, so the cell may still be running, or may not have begun; it is not sent \
             again, and `troupe log` shows its result",
        ));
    };
    match unpack!(reply, Executed { status }) {
        CellStatus::Ok => Ok(()),
        CellStatus::Error => Err(Exit::Failed.silently()),
        CellStatus::Interrupted => Err(Exit::Failed.because("the cell was interrupted")),
    }
}
