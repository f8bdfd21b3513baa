//! The demo's scripted model. It keeps no state: each action follows from the conversation.

use super::scenario::STEER;

const SURVEY: &str = include_str!("survey.py");
pub(super) const BROADCAST: &str = "Name your longest file too.";
/// How many interrupted cells an agent retries.
const INTERRUPTIONS: usize = 3;

pub(super) struct Conversation<'a> {
    /// The task, then mail and notices.
    pub messages: Vec<&'a str>,
    /// What each cell so far printed.
    pub results: Vec<&'a str>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Action {
    Run(String),
    Answer(String),
}

/// A cell, and the prefix of the output line that shows it succeeded.
struct Step {
    code: String,
    marker: &'static str,
}

/// The agent's answer is the output of its last step. An error is a cell that went wrong.
pub(super) fn next_action(conversation: &Conversation) -> Result<Action, String> {
    let steps = steps(conversation);
    let (mut done, mut interruptions) = (0, 0);
    for result in &conversation.results {
        let marker = steps[done].marker;
        let mut output = result.lines().skip_while(|line| !line.starts_with(marker)).peekable();
        match output.peek() {
            Some(_) if done + 1 == steps.len() => {
                return Ok(Action::Answer(output.collect::<Vec<_>>().join("\n")));
            }
            Some(_) => done += 1,
            // Start again from the first step, since the kernel may have died before saving its variables.
            None if result.contains("interrupted") && interruptions < INTERRUPTIONS => {
                (done, interruptions) = (0, interruptions + 1);
            }
            None => return Err(format!("a cell of the demo failed: {result}")),
        }
    }
    Ok(Action::Run(steps[done].code.clone()))
}

fn steps(conversation: &Conversation) -> Vec<Step> {
    let step = |code: &str, marker| Step { code: code.to_owned(), marker };
    let python_bool =
        |text| if conversation.messages.iter().any(|m| m.contains(text)) { "True" } else { "False" };
    let define = step(&format!("{SURVEY}\nprint('ready')"), "ready");
    if conversation.messages.iter().any(|message| message.starts_with("[task from parent")) {
        vec![
            define,
            step("tally = await count(context)", "counted"),
            step(&format!("report(tally, longest={})", python_bool(BROADCAST)), "files "),
        ]
    } else {
        vec![
            define,
            step("children = await delegate(rlm, context)", "spawned"),
            step(&format!("await broadcast(agent_message, {BROADCAST:?})"), "told"),
            step("rows = await gather(rlm, children, context)", "gathered"),
            step(&format!("tabulate(rows, by_lines={})", python_bool(STEER)), "Surveyed "),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn child(mail: &[&str], results: &[&str]) -> Result<Action, String> {
        let messages = ["[task from parent survey]\nCount."].iter().chain(mail).copied().collect();
        next_action(&Conversation { messages, results: results.to_vec() })
    }

    #[test]
    fn an_interrupted_cell_is_issued_again() {
        let count = child(&[], &["ready"]);
        assert_eq!(child(&[], &["ready", "This cell was interrupted."]), child(&[], &[]));
        assert_eq!(child(&[], &["ready", "This cell was interrupted.", "ready"]), count);
    }

    #[test]
    fn a_broadcast_changes_the_report() {
        let report = |mail| child(mail, &["ready", "counted"]).unwrap();
        assert_eq!(report(&[]), Action::Run("report(tally, longest=False)".into()));
        assert_eq!(report(&[BROADCAST]), Action::Run("report(tally, longest=True)".into()));
    }

    #[test]
    fn the_last_output_is_the_answer_whatever_it_says() {
        let output = "files 1, longest interrupted.txt";
        assert_eq!(child(&[], &["ready", "counted", output]), Ok(Action::Answer(output.into())));
        assert!(child(&[], &["ready", "NameError"]).unwrap_err().contains("NameError"));
    }
}
