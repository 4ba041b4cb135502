//! Hooks that need machine code.

use super::elf::{self, Export, Object};
use foldhash::HashMap;
use std::arch::naked_asm;
use std::sync::OnceLock;
use std::{io, ptr};

/// Takes the first two arguments of the hooked function. It must not panic.
pub type Before = fn(usize, usize);

macro_rules! trampolines {
    ($($index:literal)*) => { [$(trampoline::<$index>),*] };
}

const TRAMPOLINES: [unsafe extern "C" fn(); 12] = trampolines!(0 1 2 3 4 5 6 7 8 9 10 11);

/// For each trampoline, the hook that it calls and the function that it then jumps to. This is static because a
/// trampoline has only the arguments of the hooked function.
static HOOKS: [OnceLock<(Before, usize)>; TRAMPOLINES.len()] = [const { OnceLock::new() }; _];

/// Has each hook run ahead of the function of its name, where the C library has one. The function then
/// gets its registers and stack untouched. An ordinary wrapper cannot do that for `execl`, which is
/// variadic, or for `dlsym`, which looks at its return address.
pub fn call_before(hooks: &[(&str, Before)]) -> io::Result<()> {
    let mut targets = HashMap::default();
    elf::for_each_object(|object| {
        if !object.is_c_library() {
            return;
        }
        for export in object.exports() {
            if let Some(&(_, before)) =
                hooks.iter().find(|(name, _)| name.as_bytes() == export.name)
            {
                targets.entry(export.address).or_insert_with(|| {
                    let free = HOOKS.iter().position(|it| it.set((before, export.address)).is_ok());
                    TRAMPOLINES[free.expect("there is a trampoline for every hook")] as usize
                });
            }
        }
    });
    // SAFETY: a trampoline passes on any arguments, and this library is never unloaded.
    unsafe { elf::redirect(&targets) }
}

/// Returns the address of the hooked function, to which the trampoline then jumps.
extern "C" fn run_hook(first: usize, second: usize, index: usize) -> usize {
    let &(before, function) = HOOKS[index].wait();
    before(first, second);
    function
}

/// None of the hooked functions takes a floating-point argument.
#[unsafe(naked)]
unsafe extern "C" fn trampoline<const INDEX: usize>() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "endbr64",
        "push rax; push rdi; push rsi; push rdx; push rcx; push r8; push r9",
        "mov edx, {index}",
        "call {run_hook}",
        "mov r11, rax",
        "pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rax",
        "jmp r11",
        index = const INDEX,
        run_hook = sym run_hook,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-80]!",
        "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
        "mov x2, #{index}",
        "bl {run_hook}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
        "ldp x29, x30, [sp], #80",
        "br x16",
        index = const INDEX,
        run_hook = sym run_hook,
    );
}

/// Overwrites the start of a function with a jump, for callers that have its address already.
///
/// # Safety
/// The target must take the function's arguments and stay loaded, and no thread may be in the function.
pub unsafe fn replace(object: &Object, function: &Export, target: usize) -> io::Result<()> {
    // movabs r11, TARGET; jmp r11
    #[cfg(target_arch = "x86_64")]
    let jump = [&[0x49, 0xbb][..], &target.to_le_bytes(), &[0x41, 0xff, 0xe3]].concat();
    // bti c; ldr x16, TARGET; br x16
    #[cfg(target_arch = "aarch64")]
    let jump = [
        [0xd503_245f_u32, 0x5800_0050, 0xd61f_0200].map(u32::to_le_bytes).as_flattened(),
        &target.to_le_bytes(),
    ]
    .concat();
    if function.bytes < jump.len() && !is_padded(function) {
        return Err(io::Error::other("it is shorter than a jump"));
    }
    let start = ptr::with_exposed_provenance_mut::<u8>(function.address);
    // SAFETY: the bytes are the function's own, and the caller vouches that nobody is running them.
    object.with_writable(function.address..function.address + jump.len(), || unsafe {
        start.copy_from_nonoverlapping(jump.as_ptr(), jump.len());
        #[cfg(target_arch = "aarch64")]
        {
            unsafe extern "C" {
                fn __clear_cache(start: *mut u8, end: *mut u8);
            }
            __clear_cache(start, start.add(jump.len()));
        }
    })
}

/// Whether the compiler has filled the rest of a short function's 16 bytes with no-ops or traps.
fn is_padded(function: &Export) -> bool {
    if !cfg!(target_arch = "x86_64") || !function.address.is_multiple_of(16) || function.bytes == 0
    {
        return false;
    }
    // SAFETY: 16 aligned bytes lie on one page, which has the function.
    let code = unsafe { *ptr::with_exposed_provenance::<[u8; 16]>(function.address) };
    matches!(
        code[function.bytes..],
        [0xcc, ..] | [0x90, ..] | [0x0f, 0x1f, ..] | [0x66, 0x2e | 0x66 | 0x0f | 0x90, ..]
    )
}
