//! Names frames by their ids. The JVM runs meanwhile, so each object's fingerprint is compared
//! before and after it is read.

mod method;
mod names;
mod nmethod;
mod pushes;
mod stream;
mod stub;

use profd_unwind::Machine;
use zerocopy::FromZeros;

use self::{method::Methods, nmethod::Nmethods, stream::Encoding, stub::Stubs};
use super::{
    id::{CLASS, COMPILED, INTERPRETED, KIND_BITS, STUB, TRANSITION},
    layout::{Header, Layout},
    tables::{Result, Tables},
};
use crate::{
    memory::Memory,
    runtime::{Location, Symbolizer},
    step::FrameId,
};

pub(super) struct HotSpotSymbolizer {
    layout: Layout,
    methods: Methods,
    nmethods: Nmethods,
    stubs: Stubs,
}

impl HotSpotSymbolizer {
    /// `stubs` is the address of the list of stubs, if the library has a symbol for it.
    pub(super) fn new(
        tables: &Tables,
        layout: Layout,
        version: u64,
        machine: Machine,
        stubs: Option<u64>,
    ) -> Result<Self> {
        let encoding = Encoding::of(version);
        Ok(Self {
            layout,
            methods: Methods::new(tables, layout, encoding)?,
            nmethods: Nmethods::new(tables, layout.blob, machine, encoding)?,
            stubs: Stubs::new(stubs, version),
        })
    }

    /// The header of a frame's blob, if that still exists.
    fn blob(&self, memory: &dyn Memory, frame: FrameId) -> Option<Header> {
        let (offsets, mut header) = (&self.layout.blob, Header::new_zeroed());
        memory.read(frame.object & !KIND_BITS, header.buffer(offsets.header_bytes()))?;
        let is_nmethod = frame.object & KIND_BITS == COMPILED;
        let is_same = header.get(offsets.is_used) != 0
            && offsets.is_nmethod(&header) == is_nmethod
            && offsets.fingerprint(&header) == frame.fingerprint
            && (!is_nmethod || self.nmethods.has_method(&header));
        is_same.then_some(header)
    }
}

impl Symbolizer for HotSpotSymbolizer {
    fn symbolize(&self, memory: &dyn Memory, frame: FrameId) -> Option<Location> {
        let (address, position) = (frame.object & !KIND_BITS, frame.position);
        match frame.object & KIND_BITS {
            INTERPRETED => {
                let method = self.methods.read(memory, address)?;
                let (positions, line) = method.line_at(position);
                let frames = vec![(method.function.clone(), line)];
                let location = Location { positions, frames, hides_callers: false };
                (method.fingerprint == frame.fingerprint).then_some(location)
            }
            COMPILED => {
                let header = self.blob(memory, frame)?;
                let (mut positions, scopes) =
                    self.nmethods.scopes(memory, address, &header, position)?;
                let symbolize = |(method, index)| {
                    let method = self.methods.read(memory, method)?;
                    Some((method.function.clone(), method.line_at(index).1))
                };
                let frames = scopes.into_iter().map(symbolize).collect::<Option<_>>()?;
                let hides_callers = self.nmethods.find_pushes(
                    memory,
                    address,
                    &header,
                    position,
                    &mut positions,
                )?;
                self.blob(memory, frame)?;
                Some(Location { positions, frames, hides_callers })
            }
            STUB => {
                let name = memory.c_string(self.blob(memory, frame)?.get(self.layout.blob.name))?;
                Some(self.stubs.locate(memory, address, &name, position))
            }
            CLASS => {
                let frames = vec![(self.methods.class(memory, address)?, 0)];
                Some(Location { positions: 0..1, frames, hides_callers: false })
            }
            TRANSITION => {
                Some(Location { positions: 0..1, frames: Vec::new(), hides_callers: false })
            }
            _ => None,
        }
    }
}
