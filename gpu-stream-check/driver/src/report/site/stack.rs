//! Takes this thread's stack. Unwinding costs tens of microseconds, so a stack that was unwound before is recognised
//! by reading the slots that held its return addresses.

use std::{cell::RefCell, hint::black_box, ptr};

use foldhash::HashMap;

use super::{CallSite, Frames};

const MOST_FRAMES: usize = 128;
/// There, a call pushes its return address just below the caller's stack pointer.
const SLOTS_ARE_KNOWN: bool = cfg!(target_arch = "x86_64");

#[derive(Clone, Copy)]
struct Frame {
    return_address: usize,
    /// Where on the stack that is kept.
    slot: usize,
}

/// A tree of the stacks that one thread has had, from the innermost frame outwards.
#[derive(Default)]
struct KnownStacks {
    /// By node and the word found there. The word of node 0 is the stack pointer.
    edges: HashMap<(usize, usize), Edge>,
    nodes: usize,
}

#[derive(Clone, Copy)]
enum Edge {
    Read { slot: usize, node: usize },
    End(CallSite),
}

thread_local! {
    static KNOWN: RefCell<KnownStacks> = RefCell::default();
}

#[inline(never)]
pub fn capture() -> CallSite {
    let local = 0_u8;
    let top = ptr::from_ref(black_box(&local)).addr();
    // A destructor may call the driver after this thread's tree has gone.
    if let Ok(Some(site)) = KNOWN.try_with(|known| known.borrow().find(top)) {
        return site;
    }
    let frames = unwind(top);
    let site = CallSite::intern(Frames::ReturnAddresses(frames.iter().map(|frame| frame.return_address).collect()));
    // SAFETY: each slot is in a frame of this stack that is still live. A signal's frame fails the test.
    if SLOTS_ARE_KNOWN && frames.iter().all(|frame| unsafe { read(frame.slot) } == frame.return_address) {
        _ = KNOWN.try_with(|known| known.borrow_mut().add(top, &frames, site));
    }
    site
}

/// The frames outside the one that holds `top`.
fn unwind(top: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    backtrace::trace(|frame| {
        if frame.sp().addr() > top && !frame.ip().is_null() {
            frames.push(Frame { return_address: frame.ip().addr(), slot: frame.sp().addr() - size_of::<usize>() });
        }
        frames.len() < MOST_FRAMES
    });
    frames
}

impl KnownStacks {
    fn find(&self, top: usize) -> Option<CallSite> {
        let mut key = (0, top);
        loop {
            key = match *self.edges.get(&key)? {
                // SAFETY: the frames so far are those of an earlier unwind, at the same addresses, and it found this
                // slot next.
                Edge::Read { slot, node } => (node, unsafe { read(slot) }),
                Edge::End(site) => return Some(site),
            };
        }
    }

    fn add(&mut self, top: usize, frames: &[Frame], site: CallSite) {
        let mut key = (0, top);
        for frame in frames {
            let node = match self.edges.get(&key) {
                Some(&Edge::Read { slot, node }) if slot == frame.slot => node,
                // A frame whose size varies, by `alloca`. Such a stack is unwound each time.
                Some(_) => return,
                None => {
                    self.nodes += 1;
                    self.edges.insert(key, Edge::Read { slot: frame.slot, node: self.nodes });
                    self.nodes
                }
            };
            key = (node, frame.return_address);
        }
        self.edges.insert(key, Edge::End(site));
    }
}

/// # Safety
/// `slot` must be an address in this thread's stack.
unsafe fn read(slot: usize) -> usize {
    // SAFETY: by the caller.
    unsafe { ptr::with_exposed_provenance::<usize>(slot).read_volatile() }
}
