# Part of `JlkilnRuntime`: `atexit` in a trimmed image.
#
# Julia's own list of hooks has no types, so trimming can neither find their code nor call it. Here
# each hook is kept with a C function that is compiled for its type.

mutable struct ExitHook{F}
    const f::F
end

const EXIT_HOOKS = Pair{Any, Ptr{Cvoid}}[]
const EXIT_HOOKS_LOCK = Threads.SpinLock()

function call_exit_hook(hook::ExitHook, code::Cint)::Nothing
    applicable(hook.f, code) ? hook.f(code) : hook.f()
    return nothing
end

function add_exit_hook(f::F)::Nothing where {F}
    caller = @cfunction(call_exit_hook, Cvoid, (Ref{ExitHook{F}}, Cint))
    Base.@lock EXIT_HOOKS_LOCK push!(EXIT_HOOKS, Pair{Any, Ptr{Cvoid}}(ExitHook{F}(f), caller))
    return nothing
end

"As in Julia, the latest runs first, a hook may add another, and one that throws stops no other."
function run_exit_hooks(code::Cint)::Nothing
    while true
        next = Base.@lock EXIT_HOOKS_LOCK isempty(EXIT_HOOKS) ? nothing : pop!(EXIT_HOOKS)
        next === nothing && return nothing
        try
            ccall(next.second, Cvoid, (Any, Cint), next.first, code)
        catch exception
            Core.print(Core.stderr, "ERROR: an atexit hook threw ")
            ccall(:jl_, Cvoid, (Any,), exception)
        end
    end
end

"Those that `mktemp`, `mktempdir` and `tempname` have promised to remove."
function remove_temporary_files()::Nothing
    for path in keys(Base.Filesystem.TEMP_CLEANUP)
        rm(path; force = true, recursive = true)
    end
    return nothing
end
