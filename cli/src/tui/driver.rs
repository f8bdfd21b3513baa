//! The event loop: it feeds the app, carries out its effects and draws it. It never waits for the node.

use std::{cell::RefCell, io, path::PathBuf, time::Duration};

use ratatui::crossterm::event::Event as Input;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep_until, timeout},
};

use super::{
    app::{App, Effect, Event},
    history::History,
    link::Backend,
    screen::Screen,
};
use crate::{
    clock,
    connection::LocalHome,
    failure::{Context, Result},
    terminal,
};

/// Events from the node are drawn at most this often. A key press is drawn at once.
const FRAME: Duration = Duration::from_millis(33);
/// How often times such as "2m ago" are brought up to date.
const IDLE_FRAME: Duration = Duration::from_secs(1);
/// How long exiting waits for unsent messages.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

struct Driver {
    backend: Backend,
    calls: JoinSet<()>,
    /// Dropping one of these sets abandons its requests.
    agent_streams: JoinSet<()>,
    cluster_stream: JoinSet<()>,
    shell: JoinSet<()>,
}

pub(super) async fn run(local: &LocalHome, app: &mut App) -> Result {
    let (sender, mut events) = mpsc::unbounded_channel();
    let backend = Backend { local: local.clone(), events: sender };
    let notes = backend.clone();
    // Several requests may report the same problem, so drop repeats.
    let last_note = RefCell::new(String::new());
    let _redirect = terminal::redirect_notes(move |text| {
        if last_note.replace(text.to_owned()) != text {
            notes.report(Event::Said(Ok(text.to_owned())));
        }
    });
    let [calls, agent_streams, cluster_stream, shell] = [(); 4].map(|()| JoinSet::new());
    let mut driver = Driver { backend, calls, agent_streams, cluster_stream, shell };
    let shown = driver.show(app, &mut events).await;

    app.leave();
    let flush = async {
        loop {
            app.take_effects().into_iter().for_each(|effect| driver.start(effect));
            match events.try_recv() {
                Ok(event) => app.on_event(event),
                Err(_) if app.is_sending() => app.on_event(events.recv().await?),
                Err(_) => return Some(()),
            }
        }
    };
    let _ = timeout(EXIT_TIMEOUT, flush).await;
    shown.context("cannot use the terminal")
}

impl Driver {
    async fn show(&mut self, app: &mut App, events: &mut mpsc::UnboundedReceiver<Event>) -> io::Result<()> {
        let (mut terminate, mut hang_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let (mut interrupt, mut quit) = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
        let (mut screen, mut keys) = Screen::open()?;
        self.calls.spawn(self.backend.clone().ping_node());
        let (mut drawn, mut due) = (Instant::now(), Instant::now());
        loop {
            if Instant::now() >= due {
                screen.draw(|frame| app.render(frame, clock::now()))?;
                drawn = Instant::now();
                due = drawn + if app.is_animated() { terminal::family::FRAME } else { IDLE_FRAME };
            }
            for effect in app.take_effects() {
                match effect {
                    Effect::Copy(text) => screen.copy(&text)?,
                    Effect::Ring => screen.ring()?,
                    Effect::Title(title) => screen.set_title(&title)?,
                    Effect::Repaint => screen.repaint()?,
                    Effect::Suspend => screen.suspend()?,
                    Effect::Edit(text) => {
                        let edited =
                            screen.edit(&text).await.context("cannot edit the message; check $EDITOR");
                        app.on_event(Event::Edited(edited));
                        // Discard the signals from keys pressed in the external editor, which reached this process too.
                        (interrupt, quit) = (signal(SignalKind::interrupt())?, signal(SignalKind::quit())?);
                    }
                    effect => {
                        self.start(effect);
                        continue;
                    }
                }
                due = Instant::now();
            }
            if app.is_leaving {
                return Ok(());
            }
            tokio::select! {
                biased;
                _ = terminate.recv() => return Ok(()),
                _ = hang_up.recv() => return Ok(()),
                _ = interrupt.recv() => return Ok(()),
                _ = quit.recv() => return Ok(()),
                input = keys.recv() => {
                    let Some(input): Option<Input> = input else { return Ok(()) };
                    app.on_input(input);
                    while let Ok(input) = keys.try_recv() {
                        app.on_input(input);
                    }
                    due = Instant::now();
                }
                Some(event) = events.recv() => {
                    app.on_event(event);
                    due = due.min(drawn + FRAME);
                }
                Some(_) = self.calls.join_next() => {}
                () = sleep_until(due) => {}
            }
        }
    }

    fn start(&mut self, effect: Effect) {
        let backend = self.backend.clone();
        match effect {
            Effect::Call { purpose, request, folder, pastes } => {
                self.calls.spawn(async move {
                    backend.report(Event::Answer(purpose, backend.call(*request, folder, pastes).await))
                });
            }
            Effect::Resume { agent, template } => {
                self.calls.spawn(async move {
                    backend.report(Event::Answer(
                        super::app::Purpose::Outbox,
                        backend.resume(&agent, &template).await,
                    ))
                });
            }
            Effect::Discard(agent) => {
                self.calls.spawn(async move {
                    let _ = backend.delete_if_empty(agent).await;
                    backend.report(Event::Discarded)
                });
            }
            Effect::Follow { agent, view } => {
                self.agent_streams = JoinSet::new();
                self.agent_streams.spawn(backend.clone().follow_transcript(agent.id, view));
                self.agent_streams.spawn(backend.follow_family(*agent, view));
            }
            Effect::FollowCluster(is_wanted) => {
                self.cluster_stream = JoinSet::new();
                if is_wanted {
                    self.cluster_stream.spawn(backend.follow_cluster());
                }
            }
            Effect::Shell { command, agent, line, shown } => {
                drop(self.shell.spawn(backend.shell(command, agent, line, shown)))
            }
            Effect::AbandonShells => self.shell = JoinSet::new(),
            Effect::Export { agent, file } => {
                self.calls
                    .spawn(async move { backend.report(Event::Said(backend.export(agent, file).await)) });
            }
            Effect::LogIn(login) => {
                self.calls
                    .spawn(async move { backend.report(Event::LoggedIn(backend.log_in(&login).await)) });
            }
            Effect::RememberModel { provider, id } => {
                self.calls.spawn(async move {
                    backend.report(Event::Said(backend.remember_model(&provider, &id).await))
                });
            }
            Effect::ListFiles(folder) => {
                spawn_blocking(move || {
                    backend.report(Event::Files(super::files::list(&PathBuf::from(folder))))
                });
            }
            Effect::Remember(text) => {
                let home = &backend.local.home;
                if let Err(error) = home.create().and_then(|()| History::store(home.path(), text)) {
                    terminal::note_once(&format!("cannot save the history: {error}"));
                }
            }
            // These need the screen, which is gone by now.
            Effect::Copy(_)
            | Effect::Ring
            | Effect::Title(_)
            | Effect::Repaint
            | Effect::Suspend
            | Effect::Edit(_) => {}
        }
    }
}
