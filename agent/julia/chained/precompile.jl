# Checks that this Julia can be chained, and then makes a package image for each package, several at once.
#
# Julia's own precompiler gives up on a package that has precompiled a GPU kernel. This one makes that
# package's cache again, without machine code.
module JlkilnPrecompile

using Base: PkgId

include("../protocol.jl")
include("memory.jl")
include("assumptions.jl")
include("dependencies.jl")

"How LLVM, the assembler and the linker refuse device code."
const REFUSAL = r"^LLVM ERROR|^(\S+: |<inline asm>:\S+ |<unknown>:0: )?error: "

"Arguments for the precompile processes that the current task starts. Unlike this process, they compile."
function worker_flags()::Cmd
    own = get(task_local_storage(), :jlkiln_flags, ``)
    return `--compile=yes $own`
end

@static if VERSION >= v"1.12-"
    function compile_cache(unit::Unit, extensions::Vector{PkgId}, output::IO)::Any
        source = Base.locate_package(unit.id)
        loadable_exts = unit.is_extension ? extensions : nothing
        return Base.compilecache(unit.id, source, output, output, false; flags = worker_flags(), loadable_exts)
    end
else
    # This series has no other way to pass an argument on.
    function Base.julia_cmd(; cpu_target::Union{String,Nothing} = nothing)::Cmd
        julia = Base.julia_cmd(joinpath(Sys.BINDIR, Base.julia_exename()); cpu_target)
        return `$julia $(worker_flags())`
    end

    function compile_cache(unit::Unit, ::Vector{PkgId}, output::IO)::Any
        return Base.compilecache(unit.id, Base.locate_package(unit.id), output, output, false)
    end
end

"Pass a precompile process's output on, up to a refusal of its code. Returns that line, or `nothing`."
function relay(output::Pipe)::Union{String,Nothing}
    refusal = nothing
    for line in eachline(output)
        refusal === nothing && occursin(REFUSAL, line) && (refusal = line)
        refusal === nothing && println(stderr, line)
    end
    return refusal
end

"The linker lets a device function's name through. Returns the loader's complaint about it, or `nothing`."
function unresolved_symbol(library::String)::Union{String,Nothing}
    RTLD_NOW = 2
    handle = ccall(:dlopen, Ptr{Cvoid}, (Cstring, Cint), library, RTLD_NOW)
    handle == C_NULL && return chopprefix(unsafe_string(ccall(:dlerror, Cstring, ())), library * ": ")
    ccall(:dlclose, Cint, (Ptr{Cvoid},), handle)
    return nothing
end

"Make the cache of `unit`. Gives its files or the exception, and why its machine code was refused, if it was."
function attempt(unit::Unit, extensions::Vector{PkgId})::Tuple{Any,Union{String,Nothing}}
    output = Base.link_pipe!(Pipe(); reader_supports_async = true, writer_supports_async = true)
    relaying = @async relay(output)
    result = try
        # The claim makes a precompile process that finds this cache missing wait for it.
        Base.maybe_cachefile_lock(() -> compile_cache(unit, extensions, output), unit.id, Base.locate_package(unit.id))
    catch exception
        exception
    end
    close(output.in)
    refusal = fetch(relaying)
    return result, result isa Tuple ? unresolved_symbol(result[2]) : refusal
end

"Gives `nothing` once `unit` has a cache, and otherwise the exception that says why it has none."
function precompile_unit(unit::Unit, extensions::Vector{PkgId})::Union{Exception,Nothing}
    (Base.in_sysimage(unit.id) || Base.isprecompiled(unit.id)) && return nothing
    started = time()
    result, refusal = attempt(unit, extensions)
    if refusal !== nothing
        result isa Tuple && foreach(rm, result)
        println(stderr, "$(unit.id.name) precompiles code that is not for the host. Its cache gets no machine code.")
        task_local_storage(:jlkiln_flags, `--load $(joinpath(@__DIR__, "without_code.jl"))`)
        result, refusal = attempt(unit, extensions)
        refusal === nothing || println(stderr, refusal)
    end
    result isa Exception && return result
    println(stderr, "Precompiled $(unit.id.name) in $(round(Int, time() - started)) s")
    return nothing
end

"Precompile what `roots` need, with at most `limit` processes at once."
function precompile_all(roots::Vector{PkgId}, limit::Int)::Nothing
    manifest = Manifest()
    all_units = units(manifest, roots)
    permits = Base.Semaphore(limit)
    tasks = Dict{PkgId,Task}()
    for unit in all_units
        extensions = extensions_loaded_by(unit, all_units, manifest)
        tasks[unit.id] = Task() do
            for id in PkgId[unit.needs; extensions]
                haskey(tasks, id) && fetch(tasks[id]) !== nothing && return :skipped
            end
            return Base.acquire(() -> precompile_unit(unit, extensions), permits)
        end
    end
    foreach(schedule, values(tasks))
    foreach(wait, values(tasks))
    # A dependency that failed may never be loaded, so that is left for the loading to find out.
    for id in roots
        outcome = haskey(tasks, id) ? fetch(tasks[id]) : nothing
        outcome isa Exception && !(outcome isa Base.PrecompilableError) && throw(outcome)
    end
    return nothing
end

function main(request::Request)::Nothing
    obstacle = broken_assumption(request["layout"])
    reply(request, Table("obstacle" => obstacle))
    obstacle === nothing && precompile_all(package_ids(request), request["processes"])
    return nothing
end

end

JlkilnPrecompile.main(JlkilnPrecompile.read_request(ENV["JLKILN_REQUEST"]))
