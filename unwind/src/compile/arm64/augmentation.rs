//! Hides the marks in arm64's tables that gimli stops reading at.

use std::borrow::Cow;

use gimli::constants::DW_CFA_nop;

/// Return addresses are signed with the second key, and the stack has memory tags. Neither mark
/// comes with data, or changes where a caller is.
const MARKS: [u8; 2] = *b"BG";
/// The identifier and the version come before the augmentation string.
const HEAD_BYTES: usize = 5;

/// `section`, with each entry still where it was. Its common entries start with `common_id`.
pub(in crate::compile) fn without_marks(section: &[u8], common_id: [u8; 4]) -> Cow<'_, [u8]> {
    let (mut section, mut next) = (Cow::Borrowed(section), 0);
    while let Some(&length) = section[next..].first_chunk() {
        let start = next + length.len();
        next = start.saturating_add(u32::from_le_bytes(length) as usize);
        let Some(entry) = section.get(start..next) else { break };
        let Some(rest) = entry.get(HEAD_BYTES..).filter(|_| entry.starts_with(&common_id)) else {
            continue;
        };
        let letters = rest.iter().take_while(|&&letter| letter != 0).count();
        let (string, fields) = rest.split_at(letters);
        if string.iter().any(|letter| MARKS.contains(letter)) {
            let kept = string.iter().filter(|letter| !MARKS.contains(letter));
            let mut rewritten: Vec<_> = kept.chain(fields).copied().collect();
            rewritten.resize(rest.len(), DW_CFA_nop.0);
            section.to_mut()[start + HEAD_BYTES..next].copy_from_slice(&rewritten);
        }
    }
    section
}
