//! The request that a thread was working on.

/// The label of a trace's id, in hexadecimal digits.
pub const TRACE_ID: &str = "trace_id";
/// Likewise for a span of that trace.
pub const SPAN_ID: &str = "span_id";

/// As in W3C Trace Context, all zeros stand for none. It is stored beside each sample's time, and never
/// in a series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SpanId {
    /// The value of [`TRACE_ID`].
    pub trace: [u8; 16],
    /// The value of [`SPAN_ID`].
    pub span: [u8; 8],
}

impl SpanId {
    /// Outside any request.
    pub const NONE: Self = Self { trace: [0; 16], span: [0; 8] };

    /// Whether a label of this name is one of its two.
    pub fn is_label(name: &str) -> bool {
        name == TRACE_ID || name == SPAN_ID
    }

    /// Empty if it lacks that id.
    pub fn label(&self, name: &str) -> String {
        let id: &[u8] = if name == TRACE_ID { &self.trace } else { &self.span };
        if id.iter().all(|&byte| byte == 0) { String::new() } else { hex::encode(id) }
    }

    /// Takes an id from its label. Text that is no such id changes nothing.
    pub fn set_label(&mut self, name: &str, text: &[u8]) {
        let id: &mut [u8] = if name == TRACE_ID { &mut self.trace } else { &mut self.span };
        if let Some(parsed) = hex::decode(text).ok().filter(|it| it.len() == id.len()) {
            id.copy_from_slice(&parsed);
        }
    }
}
