//! Colours, and what stands in for them under `NO_COLOR`.

use std::env;

use profd_profile::Role;
use ratatui::style::{Color, Style};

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
        self.either(Style::new().black().on_cyan(), Style::new().bold().underlined())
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

    /// From the 256 colours that nearly every terminal has.
    pub(super) fn flame(self, name: &str, role: Role) -> Style {
        let [red, green, blue] = role.colour(name).map(|part| part.saturating_sub(35) / 40);
        let background = Color::Indexed(16 + 36 * red + 6 * green + blue);
        self.either(Style::new().fg(Color::Indexed(16)).bg(background), Style::new().underlined())
    }

    pub(super) fn found(self) -> Style {
        let coloured = Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(213));
        self.either(coloured, Style::new().underlined().bold())
    }
}
