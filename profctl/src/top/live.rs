//! The loop that feeds the screen with profiles and keys.

use std::{io, thread};

use anyhow::{Context, Result};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyModifiers},
};
use tokio::sync::mpsc;

use super::{
    feeds::{Feeds, Source},
    screen::Screen,
};
use crate::{daemon::Recording, interrupts::Interrupts};

/// A saved profile has no `source`.
pub(super) async fn run(mut screen: Screen, source: Option<(Source, Recording)>) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let mut terminal =
        Terminal::enter().context("cannot use the terminal; add --once for a plain table")?;
    let mut events = read_events();
    let width = terminal.0.size()?.width;
    let mut feeds =
        source.map(|(source, recording)| Feeds::start(source, Some(recording), &screen, width));
    loop {
        if let Some(feeds) = &mut feeds {
            feeds.follow(&mut screen, terminal.0.size()?.width);
        }
        terminal.0.draw(|frame| screen.draw(frame)).context("cannot draw on the terminal")?;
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
            Some(update) = async { feeds.as_mut()?.updates.recv().await } => {
                screen.receive(update);
                // Where drawing is slower than the daemon, skip frames and not time.
                while let Some(update) = feeds.as_mut().and_then(|it| it.updates.try_recv().ok()) {
                    screen.receive(update);
                }
            }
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
