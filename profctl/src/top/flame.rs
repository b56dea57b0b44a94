//! A flame graph with a cursor. It hangs from the top, so that its root stays in place.

use std::{cmp::Reverse, iter, time::Duration};

use profd_profile::{CallTree, Measure, Node, Profile, Role};
use ratatui::{Frame, crossterm::event::KeyCode, layout::Rect, text::Line};

use super::{listing::is_found, theme::Theme};
use crate::{console::percent, summary, table};

/// The way to a node, which outlasts the tree.
type Path = Vec<(String, Role)>;

pub(super) struct Flame {
    tree: CallTree,
    duration: Duration,
    cursor: Path,
    /// How many steps of the cursor's path lead to the node that fills the width.
    zoom: usize,
    first_row: usize,
    columns: u16,
    measure: Measure,
}

impl Default for Flame {
    fn default() -> Self {
        let (tree, duration) = (Profile::default().call_tree(), Duration::ZERO);
        Self {
            tree,
            duration,
            measure: Measure::default(),
            cursor: Path::new(),
            zoom: 0,
            first_row: 0,
            columns: 80,
        }
    }
}

impl Flame {
    pub(super) fn fill(&mut self, profile: &Profile) {
        (self.tree, self.duration) = (profile.call_tree(), profile.duration());
        self.measure = profile.measure().clone();
    }

    /// From the root to the cursor, as far as those nodes still exist.
    fn trail(&self) -> Vec<Node<'_>> {
        let mut steps = self.cursor.iter();
        let trail = iter::successors(Some(self.tree.root()), |node| {
            let (name, role) = steps.next()?;
            node.children().find(|child| (child.name(), child.role()) == (name, *role))
        });
        trail.collect()
    }

    /// Every node that is at least half a column wide, with its depth and its columns.
    fn placed(&self) -> Vec<(Node<'_>, usize, u16, u16)> {
        let trail = self.trail();
        let zoom = self.zoom.min(trail.len() - 1);
        let scale = f64::from(self.columns) / trail[zoom].weight().value.max(1) as f64;
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "0 to `columns`"
        )]
        let column = |at: f64| (at.round() as u16).min(self.columns);
        let above =
            trail[..zoom].iter().zip(0..).map(|(&node, depth)| (node, depth, 0, self.columns));
        let below = trail[zoom].layout(|weight| weight.value as f64 * scale, 0.5).map(
            |(node, depth, left)| {
                (
                    node,
                    zoom + depth,
                    column(left),
                    column(left + node.weight().value as f64 * scale),
                )
            },
        );
        above.chain(below.filter(|&(_, _, left, right)| left < right)).collect()
    }

    pub(super) fn press(&mut self, key: KeyCode) {
        let trail = self.trail();
        let (here, depth) = (trail[trail.len() - 1], trail.len() - 1);
        let row: Vec<_> =
            self.placed().into_iter().filter(|it| it.1 == depth).map(|it| it.0).collect();
        let place = row.iter().position(|&node| node == here);
        let beside = |offset| {
            place.map_or(row.first(), |it| row.get(it.checked_add_signed(offset)?)).copied()
        };
        let target = match key {
            KeyCode::Up => here.parent(),
            KeyCode::Down => widest_child(here),
            KeyCode::Left => beside(-1),
            KeyCode::Right => beside(1),
            KeyCode::PageUp => Some(trail[depth.saturating_sub(10)]),
            KeyCode::PageDown => hottest_path(here).take(11).last(),
            KeyCode::Home => Some(trail[0]),
            KeyCode::End => hottest_path(here).last(),
            _ => None,
        };
        if let Some(target) = target {
            let mut path: Path = iter::successors(Some(target), |node| node.parent())
                .map(|node| (node.name().to_owned(), node.role()))
                .collect();
            path.pop();
            path.reverse();
            (self.zoom, self.cursor) = (self.zoom.min(path.len()), path);
        }
    }

    pub(super) fn zoom_in(&mut self) {
        self.zoom = self.trail().len() - 1;
    }

    /// False if there was no zoom.
    pub(super) fn zoom_out(&mut self) -> bool {
        std::mem::take(&mut self.zoom) > 0
    }

    pub(super) fn caption(&self) -> String {
        let trail = self.trail();
        let here = trail[trail.len() - 1];
        let amount = summary::show_load(here.weight(), &self.measure, self.duration)
            .unwrap_or_else(|| summary::show_amount(here.weight(), &self.measure, self.duration));
        format!(
            "{:.2}%  {amount}  {}",
            percent(here.weight().value, trail[0].weight().value),
            here.name()
        )
    }

    pub(super) fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, theme: Theme, search: &str) {
        self.columns = area.width;
        let (depth, height) = (self.trail().len() - 1, usize::from(area.height));
        // What the cursor's node calls is of more interest than what calls it.
        self.first_row =
            self.first_row.min(depth.saturating_sub(2)).max(depth.saturating_sub(height / 2));
        let here = self.trail()[depth];
        let rows: Vec<_> = area.rows().collect();
        for (node, depth, left, right) in self.placed() {
            let Some(&row) = depth.checked_sub(self.first_row).and_then(|it| rows.get(it)) else {
                continue;
            };
            let style = match node {
                _ if node == here => theme.cursor(),
                _ if !search.is_empty() && is_found(search, node.name()) => theme.found(),
                _ => theme.flame(node.name(), node.role()),
            };
            let room = usize::from(right - left).saturating_sub(1);
            let name = if room < 3 { String::new() } else { shortened(node.name(), room) };
            let area = Rect { x: row.x + left, width: right - left, ..row };
            frame.render_widget(Line::styled(format!("▏{name}"), style), area);
        }
    }
}

/// Neighbours share their packages and modules, so those go first.
fn shortened(name: &str, room: usize) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || c == '_';
    let ends_in_a_function = name.rsplit([':', '.']).next().is_some_and(|last| {
        last.starts_with(|c: char| !c.is_numeric()) && last.chars().all(is_plain)
    });
    if table::width(name) <= room || !ends_in_a_function || !name.contains([':', '.']) {
        return table::cut(name, room);
    }
    let mut tails = name
        .match_indices([':', '.', '/'])
        .map(|(at, _)| format!("…{}", name[at + 1..].trim_start_matches(':')));
    let shortest = tails.clone().next_back().unwrap_or_default();
    tails.find(|tail| table::width(tail) <= room).unwrap_or_else(|| table::cut(&shortest, room))
}

fn widest_child(node: Node<'_>) -> Option<Node<'_>> {
    node.children().min_by_key(|child| Reverse(child.weight().value))
}

fn hottest_path(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    iter::successors(Some(node), |&node| widest_child(node))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_their_telling_part() {
        for (name, expected) in [
            ("a::short", "a::short"),
            ("go/printer.(*printer).expr", "…expr"),
            ("<alloc::vec::Vec<T>>::push::grow", "…push::grow"),
            ("db::Table::scan(std::string)", "db::Table::…"),
            ("unlink_chunk.constprop.0", "unlink_chun…"),
            ("libcrypto.so.3+0x1a2b", "libcrypto.s…"),
            ("日本語の長い名前", "日本語の長…"),
        ] {
            assert_eq!(shortened(name, 12), expected);
        }
    }
}
