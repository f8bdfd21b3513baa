//! Lists the letters that wait in an inbox, and lets users withdraw their own.

use troupe_protocol::{
    CommandId, MessageId, Refusal, RefusalKind,
    client::WaitingMessage,
    mail::{Body, LetterKind, Sender},
};

use super::Step;
use crate::{Agent, Event, state::Waiting, text};

const HEAD_BYTES: usize = 512;

impl Agent {
    /// Oldest first. Notes are left out, because they never start a turn.
    pub fn waiting_messages(&self) -> Vec<WaitingMessage> {
        let describe = |Waiting { letter, id, .. }: &Waiting| WaitingMessage {
            id: *id,
            from: letter.from.clone(),
            kind: letter.kind,
            mode: letter.mode,
            head: text::head(&letter.text, HEAD_BYTES).to_owned(),
            bytes: letter.text.len(),
        };
        let all = self.inbox.iter().map(|(_, waiting)| waiting);
        all.filter(|waiting| waiting.letter.kind != LetterKind::Note).map(describe).collect()
    }
}

impl Step<'_> {
    /// Returns the message's text, and does so again for the same command. Its receipt turns to `failed`.
    pub fn withdraw(&mut self, command: CommandId, id: MessageId) -> Result<String, Refusal> {
        self.require_alive()?;
        let (agent, name) = (&*self.agent, self.agent.name());
        let refuse = |why: String| Err(RefusalKind::Failed.because(why));
        match agent.inbox.withdrawal(id) {
            Some((by, text)) if by == command => return Ok(text.to_owned()),
            Some(_) => return refuse("that message has been withdrawn already.".to_owned()),
            None => {}
        }
        let Some((slot, waiting)) = agent.inbox.iter().find(|(_, waiting)| waiting.id == Some(id)) else {
            return if id.seq > agent.mail.accepted(id.from) {
                Err(RefusalKind::NotFound
                    .because(format!("that message has not reached {name}. Try again once it has.")))
            } else {
                refuse(format!(
                    "that message no longer waits: {name} has already heard it, unless it was withdrawn earlier. Send a correction instead."
                ))
            };
        };
        if waiting.letter.from != Sender::User {
            return Err(
                RefusalKind::Usage.because("that message is from an agent. Only a user's can be withdrawn.")
            );
        }
        if waiting.letter.kind == LetterKind::Task {
            return refuse(format!("that message is the task of {name}. Interrupt or stop it instead."));
        }
        let text = waiting.letter.text.clone();
        self.emit(Event::TakenBack { slot, command });
        self.post(id.from, Body::Returned { seqs: vec![id.seq] });
        Ok(text)
    }
}
