# The symbols that Rust's standard library expects from Microsoft's C runtime.
        .text
        .globl  __chkstk
__chkstk:
        jmp     ___chkstk_ms

# A dependency's DLL is linked with the same start-up code as a program, and is never started.
        .globl  WinMain
WinMain:
        ret

        .data
        .globl  _fltused
_fltused:
        .long   0
        .globl  "??_7type_info@@6B@"
"??_7type_info@@6B@":
        .quad   0

# MinGW compiles aws-lc for POSIX threads.
.section .drectve
.ascii " /DEFAULTLIB:winpthread.lib"
