//! The loop that feeds the screen with profiles and keys.

use std::{io, thread};

use anyhow::{Context, Result};
use profd_query::{LabelFilter, RecordPlan};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyModifiers},
};
use tokio::sync::{mpsc, watch};

use super::{feeds, screen::Screen};
use crate::{
    daemon::{Daemon, Recording},
    interrupts::Interrupts,
};

pub(super) async fn run(
    mut screen: Screen,
    daemon: Daemon,
    plan: RecordPlan,
    history_labels: LabelFilter,
    recording: Recording,
) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let mut terminal =
        Terminal::enter().context("cannot use the terminal; add --once for a plain table")?;
    let mut events = read_events();
    let (sender, mut updates) = mpsc::channel(4);
    let (past, wanted_past) = watch::channel(None);
    let (strip, wanted_strip) = watch::channel(screen.wanted_strip(terminal.0.size()?.width));
    let criteria = plan.criteria.clone();
    tokio::spawn(feeds::past(
        daemon.clone(),
        criteria,
        history_labels,
        wanted_past,
        sender.clone(),
    ));
    tokio::spawn(feeds::strip(daemon.clone(), wanted_strip, sender.clone()));
    tokio::spawn(feeds::live(daemon, plan, recording, sender));
    loop {
        let drawn = terminal.0.draw(|frame| screen.draw(frame));
        let width = drawn.context("cannot draw on the terminal")?.area.width;
        wish(&past, screen.wanted_past());
        wish(&strip, screen.wanted_strip(width));
        tokio::select! {
            biased;
            _ = interrupts.next() => return Ok(()),
            Some(event) = events.recv() => {
                let Event::Key(key) = event.context("cannot read from the terminal")? else { continue };
                if (key.code, key.modifiers) == (KeyCode::Char('l'), KeyModifiers::CONTROL) {
                    let whole = terminal.0.size()?.into();
                    terminal.0.resize(whole)?;
                }
                if screen.press(key).is_break() {
                    return Ok(());
                }
            }
            Some(update) = updates.recv() => {
                screen.receive(update);
                // Where drawing is slower than the daemon, skip frames and not time.
                while let Ok(update) = updates.try_recv() {
                    screen.receive(update);
                }
            }
        }
    }
}

fn wish<T: PartialEq>(wanted: &watch::Sender<T>, value: T) {
    if *wanted.borrow() != value {
        wanted.send_replace(value);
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
