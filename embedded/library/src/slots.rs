//! The exported functions. Each passes its call on unchanged, whatever its arguments are.

use core::ffi::c_void;
use core::sync::atomic::{AtomicPtr, Ordering};

const COUNT: usize = 4096;

/// Each slot's function in the image. It is null until Julia has started.
static TARGETS: [AtomicPtr<c_void>; COUNT] =
    [const { AtomicPtr::new(core::ptr::null_mut()) }; COUNT];

pub fn connect(slot: usize, target: *mut c_void) {
    TARGETS[slot].store(target, Ordering::Release);
}

/// Sends every call through [`crate::start::jlkiln_start`] again.
pub extern "C" fn disconnect_all() {
    for slot in 0..COUNT {
        connect(slot, core::ptr::null_mut());
    }
}

// A slot puts its number in r11, which holds no argument. Each has a section of its own, so that the
// linker drops those that get no name. The registers that do hold arguments are kept while Julia
// starts.
core::arch::global_asm!(
    r#"
    .altmacro
    .macro slot number
        .section .text.jlkiln_slot_\number,"ax",@progbits
        .globl jlkiln_slot_\number
        .type jlkiln_slot_\number,@function
        jlkiln_slot_\number:
        movl $\number, %r11d
        jmp .Lpass_on
        .size jlkiln_slot_\number, . - jlkiln_slot_\number
    .endm
    .set .Lnext, 0
    .rept {count}
        slot %.Lnext
        .set .Lnext, .Lnext + 1
    .endr
    .noaltmacro

    .section .text.jlkiln_pass_on,"ax",@progbits
    .Lpass_on:
        leaq {targets}(%rip), %r10
        movq (%r10,%r11,8), %r10
        testq %r10, %r10
        jz .Lstart
        jmp *%r10
    .Lstart:
        .irp register, rdi, rsi, rdx, rcx, r8, r9, r11
            pushq %\register
        .endr
        subq $128, %rsp
        .irp number, 0, 1, 2, 3, 4, 5, 6, 7
            movups %xmm\number, 16*\number(%rsp)
        .endr
        call {start}
        .irp number, 0, 1, 2, 3, 4, 5, 6, 7
            movups 16*\number(%rsp), %xmm\number
        .endr
        addq $128, %rsp
        .irp register, r11, r9, r8, rcx, rdx, rsi, rdi
            popq %\register
        .endr
        jmp .Lpass_on
    "#,
    count = const COUNT,
    targets = sym TARGETS,
    start = sym crate::start::jlkiln_start,
    options(att_syntax),
);
