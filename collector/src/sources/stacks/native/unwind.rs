//! Unwinds the calling thread's stack with the unwinder that C++ exceptions use, which needs no frame pointers.

use crate::os::elf::{self, LoadedFile};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

const MAX_FRAMES: usize = 512;
const WORD: usize = size_of::<usize>();
/// Its number in DWARF.
const FRAME_POINTER: c_int = if cfg!(target_arch = "x86_64") { 6 } else { 29 };
/// On Arm, the bits above these can hold a signature.
const ADDRESS_MASK: usize = (1 << 48) - 1;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(context: *mut c_void, argument: *mut c_void) -> c_int,
        argument: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> usize;
    /// The stack pointer of the frame that is being visited.
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// A place on the stack, by its distance from the stack pointer, and the lower half of the word that it held. A launch
/// reads dozens of them from cold memory, so they are small.
pub struct Slot {
    offset: i32,
    value: u32,
}

pub struct NativeFrame {
    pub file: Arc<LoadedFile>,
    /// That of the call instruction, as the file has it.
    pub address: usize,
    pub stack_pointer: usize,
}

/// The files that a thread's stacks have passed through.
#[derive(Default)]
pub struct Modules(Vec<Arc<LoadedFile>>);

impl Modules {
    fn at(&mut self, address: usize) -> Option<Arc<LoadedFile>> {
        if !self.0.iter().any(|file| file.span.contains(&address)) {
            self.0.push(elf::file_at(address)?.into());
        }
        self.0.iter().find(|file| file.span.contains(&address)).cloned()
    }
}

/// A frame's registers at its call.
#[derive(Clone, Copy)]
struct Registers {
    return_address: usize,
    stack_pointer: usize,
    frame_pointer: usize,
}

fn backtrace() -> Vec<Registers> {
    extern "C" fn visit(context: *mut c_void, found: *mut c_void) -> c_int {
        const END_OF_STACK: c_int = 5;
        // SAFETY: the context is the unwinder's own, and the argument is the vector below.
        unsafe {
            let found = &mut *found.cast::<Vec<Registers>>();
            found.push(Registers {
                return_address: _Unwind_GetIP(context),
                stack_pointer: _Unwind_GetCFA(context),
                frame_pointer: _Unwind_GetGR(context, FRAME_POINTER),
            });
            if found.len() < MAX_FRAMES { 0 } else { END_OF_STACK }
        }
    }
    let mut found = Vec::<Registers>::new();
    // SAFETY: the callback gets the vector, which outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
    found
}

/// Returns the frames above this stack pointer, the innermost first, and the words that decide them. Those are the
/// return addresses, and the saved frame pointers, because a frame that uses `alloca` can have any size.
///
/// It stops at a frame whose return address is not on the stack, such as a signal's, as that could not be
/// recognised again.
pub fn unwind(stack_pointer: usize, modules: &mut Modules) -> (Vec<Slot>, Vec<NativeFrame>) {
    let (found, mut slots, mut frames) = (backtrace(), Vec::new(), Vec::new());
    // Where the frame pointer's present value was saved, if that is not among the slots yet.
    let mut saved = None;
    for pair in found.windows(2).filter(|pair| pair[1].stack_pointer > stack_pointer) {
        let (callee, caller) = (pair[0], pair[1]);
        let callees_frame = callee.stack_pointer..caller.stack_pointer;
        let Some((slot, file)) = find_saved(stack_pointer, &callees_frame, caller.return_address)
            .zip(modules.at(caller.return_address))
        else {
            break;
        };
        slots.extend(saved.take_if(|_| callees_frame.contains(&callee.frame_pointer)));
        if caller.frame_pointer != callee.frame_pointer {
            saved = find_saved(stack_pointer, &callees_frame, caller.frame_pointer);
        }
        slots.push(slot);
        let address = caller.return_address.wrapping_sub(file.base + 1);
        frames.push(NativeFrame { file, address, stack_pointer: caller.stack_pointer });
    }
    (slots, frames)
}

/// Finds where a frame has saved a register of its caller. That is at its top on x86-64, and near its bottom on Arm.
fn find_saved(stack_pointer: usize, frame: &Range<usize>, value: usize) -> Option<Slot> {
    // A frame that seems larger has switched to another stack.
    const MAX_FRAME_BYTES: usize = 8 << 20;
    const SAVED_REGISTERS: usize = 8;
    let holds = |place: usize| {
        // SAFETY: the places are in a frame of this thread.
        (unsafe { word_at(place) } ^ value) & ADDRESS_MASK == 0
    };
    let place = match cfg!(target_arch = "x86_64") {
        true => (1..=SAVED_REGISTERS)
            .map(|index| frame.end - index * WORD)
            .take_while(|it| frame.contains(it))
            .find(|&it| holds(it)),
        false if frame.len() > MAX_FRAME_BYTES => None,
        false => frame.clone().step_by(WORD).find(|&it| holds(it)),
    }?;
    let offset = place.wrapping_sub(stack_pointer).cast_signed().try_into().ok()?;
    Some(Slot { offset, value: value as u32 })
}

/// Returns the first word that is not what it was, if there is one.
///
/// # Safety
/// The slots must come from [`unwind`] on this thread, with this stack pointer. A slot is then read only
/// if the frames below it are those of that stack, so it is still part of a frame.
#[inline(always)]
pub unsafe fn first_difference(stack_pointer: usize, slots: &[Slot]) -> Option<(i32, u32)> {
    slots.iter().find_map(|slot| {
        // SAFETY: the caller's promise.
        let value =
            unsafe { word_at(stack_pointer.wrapping_add_signed(slot.offset as isize)) } as u32;
        (value != slot.value).then_some((slot.offset, value))
    })
}

/// # Safety
/// The place must be on this thread's stack.
#[inline(always)]
unsafe fn word_at(place: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { ptr::with_exposed_provenance::<usize>(place).read_volatile() }
}
