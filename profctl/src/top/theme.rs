//! Colours, and what stands in for them under `NO_COLOR`.

use std::env;

use profd_profile::Role;
use ratatui::style::{Color, Style};

/// The corners of the colour cube that nearly every terminal has.
const BLACK: u8 = 16;
const WHITE: u8 = 231;

fn on(text: u8, background: u8) -> Style {
    Style::new().fg(Color::Indexed(text)).bg(Color::Indexed(background))
}

#[derive(Clone, Copy)]
pub(super) struct Theme {
    has_colour: bool,
}

impl Theme {
    pub(super) fn from_environment() -> Self {
        Self { has_colour: env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) }
    }

    fn either(self, coloured: Style, plain: Style) -> Style {
        if self.has_colour { coloured } else { plain }
    }

    pub(super) fn accent(self) -> Style {
        self.either(Style::new().cyan(), Style::new())
    }

    pub(super) fn header(self) -> Style {
        self.either(on(BLACK, 73), Style::new().bold().underlined())
    }

    pub(super) fn cursor(self) -> Style {
        self.either(on(WHITE, 26).bold(), Style::new().reversed())
    }

    pub(super) fn badge(self, is_live: bool) -> Style {
        self.either(on(BLACK, if is_live { 77 } else { 221 }), Style::new().reversed())
    }

    pub(super) fn warning(self) -> Style {
        self.either(Style::new().yellow(), Style::new().bold())
    }

    pub(super) fn kernel(self) -> Style {
        self.either(Style::new().light_blue(), Style::new())
    }

    pub(super) fn heat(self, share: f64) -> Style {
        match share {
            0.1.. => self.either(Style::new().light_red().bold(), Style::new().bold()),
            0.02.. => self.either(Style::new().yellow(), Style::new()),
            _ => Style::new(),
        }
    }

    pub(super) fn flame(self, name: &str, role: Role) -> Style {
        let [red, green, blue] = role.colour(name).map(|part| part.saturating_sub(35) / 40);
        self.either(on(BLACK, BLACK + 36 * red + 6 * green + blue), Style::new().underlined())
    }

    pub(super) fn found(self) -> Style {
        self.either(on(BLACK, 213), Style::new().underlined().bold())
    }
}
