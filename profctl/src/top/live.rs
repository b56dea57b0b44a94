//! The loop that feeds the screen with profiles and keys.

use std::{io, thread, time::Duration};

use anyhow::{Context, Result};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use tokio::sync::mpsc;

use super::screen::Screen;
use crate::{
    daemon::{Answer, Daemon, Plan, Recording},
    interrupts::Interrupts,
};

const RETRY_AFTER: Duration = Duration::from_millis(500);

pub(super) async fn run(
    mut screen: Screen,
    daemon: Daemon,
    plan: Plan,
    recording: Recording,
) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let mut terminal =
        Terminal::enter().context("cannot use the terminal; add --once for a plain table")?;
    let mut events = read_events();
    let (sender, mut answers) = mpsc::channel(4);
    tokio::spawn(follow(daemon, plan, recording, sender));
    loop {
        terminal.0.draw(|frame| screen.draw(frame)).context("cannot draw on the terminal")?;
        tokio::select! {
            Some(answer) = answers.recv() => screen.receive(answer),
            Some(event) = events.recv() => {
                if let Event::Key(key) = event.context("cannot read from the terminal")?
                    && screen.press(key).is_break()
                {
                    return Ok(());
                }
            }
            _ = interrupts.next() => return Ok(()),
        }
    }
}

/// Gives the terminal back however the loop ends. ratatui does so on a panic.
struct Terminal(DefaultTerminal);

impl Terminal {
    fn enter() -> io::Result<Self> {
        ratatui::try_init().map(Self).inspect_err(|_| drop(ratatui::try_restore()))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.0.show_cursor();
        let _ = ratatui::try_restore();
    }
}

fn read_events() -> mpsc::Receiver<io::Result<Event>> {
    let (sender, receiver) = mpsc::channel(64);
    thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
    receiver
}

/// Passes on each profile or failure, and records again when the daemon is back.
async fn follow(
    daemon: Daemon,
    plan: Plan,
    first: Recording,
    answers: mpsc::Sender<Result<Answer>>,
) {
    let mut recording = Ok(first);
    loop {
        let answer = match recording {
            Ok(ref mut recording) => recording.next().await,
            Err(ref error) => Err(anyhow::anyhow!("{error:#}")),
        };
        let has_failed = answer.is_err();
        if answers.send(answer).await.is_err() {
            return;
        }
        if has_failed {
            tokio::time::sleep(RETRY_AFTER).await;
            recording = daemon.record(&plan).await;
        }
    }
}
