# Makes a cache for each package, several at once. For a chained image, it first checks this Julia's layout.
#
# Julia's own precompiler gives up on a package that has precompiled a GPU kernel. This one makes that
# package's cache again, without machine code.
module JlkilnPrecompile

using Base: PkgId

include("../protocol.jl")
include("../chained/memory.jl")
include("../chained/assumptions.jl")
foreach(include, ("units.jl", "worker.jl", "isolation.jl", "conditions.jl"))

"How LLVM, the assembler and the linker refuse device code."
const REFUSAL = r"^LLVM ERROR|^(\S+: |<inline asm>:\S+ |<unknown>:0: )?error: "

"Pass a precompile process's output on to `log`, up to a refusal of its code. Returns that line, or `nothing`."
function relay(output::Pipe, log::IO)::Union{String,Nothing}
    refusal = nothing
    for line in eachline(output)
        refusal === nothing && occursin(REFUSAL, line) && (refusal = line)
        refusal === nothing && println(log, line)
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
function attempt(make::Function, unit::Unit, log::IO)::Tuple{Any,Union{String,Nothing}}
    output = Base.link_pipe!(Pipe(); reader_supports_async = true, writer_supports_async = true)
    relaying = @async relay(output, log)
    result = try
        # The claim makes a precompile process that finds this cache missing wait for it.
        Base.maybe_cachefile_lock(() -> make(output), unit.id, Base.locate_package(unit.id))
    catch exception
        exception
    end
    close(output.in)
    refusal = fetch(relaying)
    return result, result isa Tuple{String,String} ? unresolved_symbol(result[2]) : refusal
end

"""
Gives `nothing` once `unit` has a cache, and otherwise the exception that says why it has none.

`make` is called with the stream for a precompile process's output.
"""
function make_cache(make::Function, unit::Unit, log::IO)::Union{Exception,Nothing}
    result, refusal = attempt(make, unit, log)
    if refusal !== nothing
        result isa Tuple && foreach(rm, result)
        println(log, "$(unit.id.name) precompiles code that is not for the host. Its cache gets no machine code.")
        task_local_storage(:jlkiln_flags, `--load $(joinpath(@__DIR__, "without_code.jl"))`)
        result, refusal = attempt(make, unit, log)
        refusal === nothing || println(log, refusal)
        task_local_storage(:jlkiln_flags, ``)
    end
    return result isa Exception ? result : nothing
end

"As `make_cache`. A package that cannot be precompiled reproducibly is precompiled in the ordinary way, if that is allowed."
function make_isolated_cache(isolation::Isolation, unit::Unit, extensions::Vector{PkgId})::Union{Exception,Nothing}
    make(obstacle::Union{String,Nothing}, log::IO)::Union{Exception,Nothing} =
        make_cache(output -> compile_isolated(isolation, unit, extensions, obstacle, output), unit, log)
    isolation.ordinary_variables === nothing && return make(nothing, stderr)
    obstacle = known_obstacle(isolation, unit)
    if obstacle === nothing
        # The errors of this attempt must not be taken for the cause of a later failure.
        log = IOBuffer()
        outcome = make(nothing, log)
        output = String(take!(log))
        if outcome === nothing || outcome isa Base.PrecompilableError
            print(stderr, output)
            return outcome
        end
        obstacle = obstacle_in(output)
    end
    return make(obstacle, stderr)
end

function precompile_unit(isolation::Union{Isolation,Nothing}, unit::Unit, extensions::Vector{PkgId})::Union{Exception,Nothing}
    Base.in_sysimage(unit.id) && return nothing
    isolation === nothing || drop_unfitting_cache(isolation, unit.id)
    Base.isprecompiled(unit.id) && return nothing
    started = time()
    outcome = isolation === nothing ? make_cache(output -> compile_cache(unit, extensions, output), unit, stderr) :
              make_isolated_cache(isolation, unit, extensions)
    outcome === nothing && println(stderr, "Precompiled $(unit.id.name) in $(round(Int, time() - started)) s")
    return outcome
end

function precompile_all(request::Request)::Nothing
    roots = package_ids(request)
    manifest = Manifest()
    # Only a reproducible build cannot leave them to be precompiled when they are loaded.
    haskey(request, "isolation") && foreach(id -> add_standard_library!(manifest, id), roots)
    all_units = units(manifest, roots)
    extensions = Dict(unit.id => extensions_loaded_by(unit, all_units, manifest) for unit in all_units)
    SIBLINGS[] = PkgId[unit.id for unit in all_units if unit.is_extension]
    loads = Dict(unit.id => PkgId[unit.needs; extensions[unit.id]] for unit in all_units)
    isolation = haskey(request, "isolation") ? Isolation(request["isolation"], manifest, loads) : nothing
    permits = Base.Semaphore(request["processes"])
    tasks = Dict{PkgId,Task}()
    finished = PkgId[]
    for unit in all_units
        tasks[unit.id] = Task() do
            for id in loads[unit.id]
                haskey(tasks, id) && fetch(tasks[id]) !== nothing && return :skipped
            end
            outcome = Base.acquire(() -> precompile_unit(isolation, unit, extensions[unit.id]), permits)
            push!(finished, unit.id)
            return outcome
        end
    end
    foreach(schedule, values(tasks))
    foreach(wait, values(tasks))
    isolation === nothing || reply(request, Table("caches" => link_caches(finished, request["isolation"]["image_depot"])))
    # A dependency that failed may never be loaded, so that is left for the loading to find out.
    for id in roots
        outcome = haskey(tasks, id) ? fetch(tasks[id]) : nothing
        outcome isa Exception && !(outcome isa Base.PrecompilableError) && throw(outcome)
    end
    return nothing
end

function main(request::Request)::Nothing
    obstacle = haskey(request, "layout") ? broken_assumption(request["layout"]) : nothing
    reply(request, Table("obstacle" => obstacle))
    obstacle === nothing && precompile_all(request)
    return nothing
end

end

JlkilnPrecompile.main(JlkilnPrecompile.read_request(ENV["JLKILN_REQUEST"]))
