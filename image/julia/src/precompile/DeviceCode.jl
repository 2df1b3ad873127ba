"""
Making a cache in spite of device code.

Julia's own precompiler gives up on a package that has precompiled a GPU kernel. Here that package's
cache is made again, without machine code.
"""
module DeviceCode

using ..Units: Unit

const WITHOUT_CODE = `--load $(joinpath(dirname(dirname(@__DIR__)), "bin", "without_code.jl"))`

"How LLVM, the assembler and the linker refuse device code."
const REFUSAL = r"^LLVM ERROR|^(\S+: |<inline asm>:\S+ |<unknown>:0: )?error: "

"""
Pass a precompile process's output on to `log`, up to a refusal of its code. Returns that line, or
`nothing`.
"""
function relay(output::Pipe, log::IO)::Union{String, Nothing}
    refusal = nothing
    for line in eachline(output)
        refusal === nothing && occursin(REFUSAL, line) && (refusal = line)
        refusal === nothing && println(log, line)
    end
    return refusal
end

"""
The linker lets a device function's name through. Returns the loader's complaint about it, or
`nothing`.
"""
function unresolved_symbol(library::String)::Union{String, Nothing}
    RTLD_NOW = 2
    handle = ccall(:dlopen, Ptr{Cvoid}, (Cstring, Cint), library, RTLD_NOW)
    handle == C_NULL &&
        return chopprefix(unsafe_string(ccall(:dlerror, Cstring, ())), library * ": ")
    ccall(:dlclose, Cint, (Ptr{Cvoid},), handle)
    return nothing
end

"""
Make the cache of `unit`. Gives its files or the exception, and why its machine code was refused, if
it was.
"""
function attempt(make::Function, unit::Unit, flags::Cmd, log::IO)
    output = Base.link_pipe!(Pipe(); reader_supports_async = true, writer_supports_async = true)
    relaying = @async relay(output, log)
    result = try
        # The claim makes a precompile process that finds this cache missing wait for it.
        Base.maybe_cachefile_lock(() -> make(flags, output), unit.id, Base.locate_package(unit.id))
    catch exception
        exception
    end
    close(output.in)
    refusal = fetch(relaying)
    return result, result isa Tuple{String, String} ? unresolved_symbol(result[2]) : refusal
end

"""
Gives `nothing` once `unit` has a cache, and otherwise the exception that says why it has none.

`make` is called with the flags for a precompile process, and the stream for its output.
"""
function make_cache(make::Function, unit::Unit, log::IO)::Union{Exception, Nothing}
    result, refusal = attempt(make, unit, ``, log)
    if refusal !== nothing
        result isa Tuple && foreach(rm, result)
        println(
            log,
            "$(unit.id.name) precompiles code that is not for the host. Its cache gets no machine code.",
        )
        result, refusal = attempt(make, unit, WITHOUT_CODE, log)
        refusal === nothing || println(log, refusal)
    end
    return result isa Exception ? result : nothing
end

end
