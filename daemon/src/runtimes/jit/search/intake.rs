//! Enters the records that one poll has found in a table, within the memory that it may have.

use parking_lot::RwLock;

use crate::{
    clock::Timestamp,
    runtimes::jit::{
        listing::Listing,
        memory::Share,
        record::{Record, Subject},
        source::Refusal,
        table::{Answer, Arrival},
    },
};

const MAX_TABLE_BYTES: usize = 64 << 20;
/// Bounds the work that one poll of a file can cause.
const MAX_COMPACTIONS: u32 = 32;

pub(super) struct Intake<'a> {
    pub listing: &'a RwLock<Listing>,
    pub memory: &'a mut Share,
    /// Of those that have no time of their own.
    pub arrival: Arrival,
    /// When the last of them was written.
    pub last_write: Option<Timestamp>,
    /// When the process started.
    pub started: Timestamp,
    pub compactions: u32,
}

impl Intake<'_> {
    pub(super) fn add(&mut self, records: Vec<Record>, are_last: bool) -> Result<(), Refusal> {
        let (count, now) = (records.len(), Timestamp::now());
        for (position, Record { range, subject, time }) in (1..).zip(records) {
            // A time outside the process's life is that of another clock.
            let arrival =
                match (time.filter(|it| (self.started..=now).contains(it)), self.last_write) {
                    (Some(time), _) => Arrival { earliest: time, latest: time },
                    (None, Some(written)) if are_last && position == count => {
                        Arrival { earliest: written.max(self.arrival.earliest), ..self.arrival }
                    }
                    _ => self.arrival,
                };
            let table = &mut self.listing.write().table;
            let name = match subject {
                Subject::Named(name) => name,
                Subject::MovedFrom(address) => match table.find(address, &(now..=now)) {
                    Answer::Code(code) => code.name.clone(),
                    Answer::Nothing | Answer::Forgotten => "[jit]".into(),
                },
            };
            table.insert(range, name, arrival);
            if table.bytes() > 2 * MAX_TABLE_BYTES {
                return Err(Refusal::NoMemory);
            }
        }
        self.make_room()
    }

    fn make_room(&mut self) -> Result<(), Refusal> {
        let bytes = self.listing.read().table.bytes();
        if bytes <= MAX_TABLE_BYTES && self.memory.resize(bytes) {
            return Ok(());
        }
        let compact = self.listing.read().table.without_past();
        self.compactions += 1;
        let has_room = compact.bytes() <= bytes.min(MAX_TABLE_BYTES) / 4 * 3
            && self.compactions <= MAX_COMPACTIONS
            && self.memory.resize(compact.bytes());
        self.listing.write().table = compact;
        if has_room { Ok(()) } else { Err(Refusal::NoMemory) }
    }
}
