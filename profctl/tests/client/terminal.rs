//! A real terminal: tmux, with a server of its own.

use crate::run::{Place, Ran, eventually, squeezed};

pub(crate) struct Terminal<'a>(&'a Place);

impl<'a> Terminal<'a> {
    /// Runs `script` on 80 columns and 24 rows. After it come its status and the terminal's modes.
    pub(crate) fn open(place: &'a Place, script: &str) -> Self {
        let modes = "[ \"$(stty -g)\" = \"$modes\" ] && echo modes restored";
        place.write(
            "script",
            format!("modes=$(stty -g)\necho before\n{script}\necho \"exit $?\"\n{modes}\nread"),
        );
        let terminal = Self(place);
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "bash", "script"]);
        terminal
    }

    #[track_caller]
    pub(crate) fn tmux(&self, arguments: &[&str]) -> String {
        let mut command = self.0.command("tmux");
        command.args(["-u", "-f", "/dev/null", "-S", "./tmux"]).args(arguments);
        Ran::from(command.output().unwrap()).exits(0).stdout.clone()
    }

    pub(crate) fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// Keys as tmux names them, or text, with blanks between.
    pub(crate) fn press(&self, keys: &str) -> &Self {
        for key in keys.split(' ') {
            self.tmux(&["send-keys", "--", key]);
        }
        self
    }

    #[track_caller]
    pub(crate) fn shows(&self, text: &str) -> &Self {
        let is_shown = eventually(|| squeezed(&self.screen()).contains(text));
        assert!(is_shown, "no {text:?} in\n{}", self.screen());
        self
    }

    #[track_caller]
    pub(crate) fn lacks(&self, text: &str) -> &Self {
        let is_gone = eventually(|| !squeezed(&self.screen()).contains(text));
        assert!(is_gone, "{text:?} in\n{}", self.screen());
        self
    }

    #[track_caller]
    pub(crate) fn is_restored(&self) {
        self.shows("before\n").shows("exit 0\nmodes restored\n");
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.shell("tmux -S ./tmux kill-server");
    }
}
