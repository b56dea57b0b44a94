//! Puts interpreted frames in place of the native frames that evaluate them.

use profd_profile::FrameKind;
use profd_runtimes::interpreter::Calls;

use crate::{
    runtimes::Stack,
    tally::{Frame, Marker},
};

/// What one native call of the evaluator is running.
pub(super) struct Call {
    /// Leaf first.
    pub frames: Vec<Frame>,
    /// An address inside the native frame. Unlike a symbol, it also holds in stripped and split code.
    pub anchor: Option<u64>,
    /// Whether it has further frames, or outer calls have, that could not be read.
    pub is_cut_off: bool,
}

/// Says whether each call found its native frame, and none was cut off.
pub(super) fn interleave(
    stack: &mut Stack,
    stack_pointers: &[u64],
    mut calls: Vec<Call>,
    kind: Calls,
    is_evaluator: impl Fn(&Frame) -> bool,
) -> bool {
    let is_counted = calls.iter().all(|call| call.anchor.is_none() && !call.is_cut_off);
    let first = if is_counted && stack.is_whole {
        align(stack.frames, &mut calls, kind, &is_evaluator)
    } else {
        0
    };
    let hosts = hosts(&stack.frames[..], first, stack_pointers, &calls, is_evaluator);
    let are_placed = hosts.len() == calls.len();
    let is_cut_off = calls.last().is_some_and(|call| call.is_cut_off);
    // The two stacks disagree, or nothing was read. The native one is right by itself.
    if stack.is_whole && !are_placed || calls.iter().all(|call| call.frames.is_empty()) {
        return are_placed && !is_cut_off;
    }

    let mut native = std::mem::take(stack.frames).into_iter();
    let (mut calls, mut next) = (calls.into_iter(), 0);
    for (host, call) in hosts.into_iter().zip(&mut calls) {
        stack.frames.extend(native.by_ref().take(host - next));
        let evaluator = native.next().filter(|_| call.frames.is_empty());
        stack.frames.extend(call.frames.into_iter().chain(evaluator));
        next = host + 1;
    }
    if are_placed && is_cut_off {
        stack.is_whole = false;
    } else {
        stack.frames.extend(native);
    }
    if !are_placed {
        // The native walk ended early. The gap keeps the next interpreted frame from seeming its caller.
        stack.frames.push(Frame::Marker(Marker::Unknown(FrameKind::Native)));
        stack.frames.extend(calls.flat_map(|call| call.frames));
    }
    are_placed && !is_cut_off
}

/// Makes the calls as many as the evaluators from the position that it gives. Both stacks are whole.
fn align(
    native: &mut Vec<Frame>,
    calls: &mut Vec<Call>,
    kind: Calls,
    is_evaluator: impl Fn(&Frame) -> bool,
) -> usize {
    let evaluators: Vec<_> = (0..native.len()).filter(|&at| is_evaluator(&native[at])).collect();
    match (&evaluators[..], &calls[..]) {
        _ if evaluators.len() == calls.len() => {}
        // A call's first frame is pushed before its evaluator starts, and popped before that returns.
        (_, [Call { frames, .. }, outer @ ..])
            if outer.len() == evaluators.len() && frames.len() <= 1 =>
        {
            calls.remove(0);
        }
        // Nothing tells which calls the native frames in between belong to, so those are left out.
        (&[first, .., last], [_, _, ..]) if kind == Calls::PartlyUnrecorded => {
            native.drain(first..last);
            let frames = calls.drain(..).flat_map(|call| call.frames).collect();
            calls.push(Call { frames, anchor: None, is_cut_off: false });
        }
        ([_, outer @ ..], _) if outer.len() == calls.len() => return evaluators[0] + 1,
        (&[.., last], [_]) if kind == Calls::PartlyUnrecorded => return last,
        _ => {}
    }
    0
}

/// The position of each call's native frame, up to the first that has none.
fn hosts(
    native: &[Frame],
    first: usize,
    stack_pointers: &[u64],
    calls: &[Call],
    is_evaluator: impl Fn(&Frame) -> bool,
) -> Vec<usize> {
    let mut candidates = first..native.len();
    let host = |call: &Call| {
        candidates.find(|&at| match (call.anchor, stack_pointers.get(at..at + 2)) {
            (Some(anchor), Some(&[low, high])) => (low..high).contains(&anchor),
            (Some(_), _) => false,
            (None, _) => is_evaluator(&native[at]),
        })
    };
    calls.iter().map_while(host).collect()
}

#[cfg(test)]
mod tests {
    use profd_unwind::LinkAddress;

    use super::*;
    use crate::{
        binaries::{Binary, Symbols},
        clock::Timestamp,
        labels::Image,
    };

    /// Frames are letters, leaf first, and `E` evaluates. The n-th has its stack at 10 n. A call
    /// that ends in `!` is cut off, and so is the result. `?` is a gap.
    fn merge(native: &str, calls: &[(&str, Option<u64>)]) -> String {
        merge_as(Calls::Plain, native, calls)
    }

    fn merge_as(kind: Calls, native: &str, calls: &[(&str, Option<u64>)]) -> String {
        let binary = Binary::user(String::new(), Symbols::Unavailable);
        let frames = |text: &str| -> Vec<_> {
            let letters = text.bytes().filter(|&letter| letter != b'!');
            letters
                .map(|letter| Frame::Code(binary.clone().into(), LinkAddress(letter.into())))
                .collect()
        };
        let letter = |frame: &Frame| match frame {
            Frame::Code(_, address) => char::from(u8::try_from(address.0).unwrap()),
            Frame::Marker(_) => '?',
        };
        let call = |&(text, anchor): &(&str, _)| Call {
            frames: frames(text),
            anchor,
            is_cut_off: text.ends_with('!'),
        };
        let (mut list, image) = (frames(native), Image::new(1));
        let stack_pointers: Vec<_> = (0..list.len() as u64).map(|at| 10 * at).collect();
        let mut stack = Stack {
            image: &image,
            time: Timestamp(0),
            frames: &mut list,
            addresses: &[],
            interpreted: None,
            has_generated_code: false,
            are_managed_named: None,
            is_whole: !native.ends_with('!'),
        };
        interleave(&mut stack, &stack_pointers, calls.iter().map(call).collect(), kind, |it| {
            letter(it) == 'E'
        });
        stack.frames.iter().map(letter).chain((!stack.is_whole).then_some('!')).collect()
    }

    #[test]
    fn an_anchor_finds_its_frame_whatever_that_is_called() {
        assert_eq!(merge("AXBEC", &[("gf", Some(15)), ("m", Some(30))]), "AgfBmC");
        assert_eq!(merge("EBEC", &[("m", Some(25))]), "EBmC");
        assert_eq!(merge("EBEC", &[("", Some(5)), ("m", Some(25))]), "EBmC");
    }

    #[test]
    fn without_anchors_evaluators_are_counted() {
        assert_eq!(merge("AEBEC", &[("f", None), ("m", None)]), "AfBmC");
        assert_eq!(merge("EBEC", &[("m", None)]), "EBmC");
        assert_eq!(merge("AEBEC", &[("m", None)]), "AEBmC");
        assert_eq!(merge("AEC", &[("f", None), ("m", None)]), "AmC");
    }

    #[test]
    fn native_frames_between_calls_that_cannot_be_paired_are_left_out() {
        let merge = |native, calls| merge_as(Calls::PartlyUnrecorded, native, calls);
        assert_eq!(merge("AEBEC", &[("f", None), ("m", None)]), "AfBmC");
        assert_eq!(merge("AEBEDEC", &[("f", None), ("m", None)]), "AfmC");
        assert_eq!(merge("AEBEDEC", &[("m", None)]), "AEBEDmC");
    }

    #[test]
    fn stacks_that_disagree_leave_the_native_one() {
        assert_eq!(merge("AEBEC", &[("f", Some(35)), ("m", Some(999))]), "AEBEC");
        assert_eq!(merge("AEC", &[("gf", None), ("m", None)]), "AEC");
        assert_eq!(merge("AEC", &[("!", None)]), "AEC");
    }

    #[test]
    fn what_is_missing_from_either_stack_gives_no_false_caller() {
        assert_eq!(merge("AEB!", &[("f", Some(15)), ("m", Some(999))]), "AfB?m!");
        assert_eq!(merge("AEBEC", &[("f", Some(15)), ("g!", None)]), "AfBg!");
        assert_eq!(merge("AEBEC", &[("f", Some(15)), ("!", None)]), "AfBE!");
    }
}
