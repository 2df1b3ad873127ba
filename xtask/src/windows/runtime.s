# The symbols that Rust's standard library expects from Microsoft's C runtime.
        .text
        .globl  __chkstk
__chkstk:
        jmp     ___chkstk_ms

        .data
        .globl  _fltused
_fltused:
        .long   0
        .globl  "??_7type_info@@6B@"
"??_7type_info@@6B@":
        .quad   0
