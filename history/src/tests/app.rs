//! A binary whose symbols a test sets.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use parking_lot::Mutex;

use super::FrameKind;
use crate::{Module, OneFunction};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symbols {
    Pending,
    Unavailable,
    Function(&'static str),
}

pub(super) struct App {
    id: u64,
    key: Option<&'static str>,
    /// With their revision.
    symbols: Mutex<(Symbols, u32)>,
}

impl App {
    pub(super) fn new(key: &'static str, symbols: Symbols) -> Arc<Self> {
        Self::with(Some(key), symbols)
    }

    pub(super) fn without_key(symbols: Symbols) -> Arc<Self> {
        Self::with(None, symbols)
    }

    fn with(key: Option<&'static str>, symbols: Symbols) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NEXT_ID.fetch_add(1, SeqCst), key, symbols: (symbols, 0).into() })
    }

    pub(super) fn set_symbols(&self, symbols: Symbols) {
        let mut current = self.symbols.lock();
        *current = (symbols, current.1 + 1);
    }
}

impl Module for App {
    fn id(&self) -> u64 {
        self.id
    }

    fn kind(&self) -> FrameKind {
        FrameKind::Native
    }

    fn path(&self) -> &'static str {
        "/bin/app"
    }

    fn build_id(&self) -> &'static str {
        "c0ffee"
    }

    fn key(&self) -> Option<&str> {
        self.key
    }

    fn symbols(&self) -> crate::Symbols {
        match self.symbols.lock().0 {
            Symbols::Pending => crate::Symbols::Pending,
            Symbols::Unavailable => crate::Symbols::Unavailable,
            Symbols::Function(name) => crate::Symbols::Table(Box::new(OneFunction(name.into()))),
        }
    }

    fn revision(&self) -> u32 {
        self.symbols.lock().1
    }

    fn is_pending(&self) -> bool {
        self.symbols.lock().0 == Symbols::Pending
    }
}
