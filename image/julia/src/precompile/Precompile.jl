"""
Makes a cache for each package, several at once. For a chained image, it first checks this Julia's
layout.
"""
module Precompile

using Base: PkgId
using ..CacheFiles: link_caches
using ..CacheWorker: compile_cache
using ..Conditions: drop_unfitting_cache, is_ordinary
using ..DeviceCode: make_cache
using ..Isolated: Graph, IsolatedCaches, given_conditions, make_isolated_cache
using ..Jlkiln: call, load
using ..Layouts: Layout
using ..Protocol: announce, announce_count, reply
using ..RecompiledPackage: Recompiling, add_package!
using ..Units: Manifest, Unit, add_standard_library!, loads, units

struct Request
    packages::Vector{PkgId}
    processes::Int
    layout::Union{Layout, Nothing}
    isolation::Union{IsolatedCaches, Nothing}
    recompiling::Union{Recompiling, Nothing}
end

"How far the work on all of the units has come."
struct Progress
    total::Int
    finished::Vector{PkgId}
    running::Vector{String}
end

function announce_progress(progress::Progress)
    reached = length(progress.finished) + length(progress.running)
    isempty(progress.running) || announce_count(reached, progress.total, progress.running)
end

function needs_cache(isolation::Union{IsolatedCaches, Nothing}, unit::Unit)::Bool
    Base.in_sysimage(unit.id) && return false
    isolation === nothing || drop_unfitting_cache(unit.id, given_conditions(isolation, unit.id))
    return !Base.isprecompiled(unit.id)
end

function visit!(progress::Progress, request::Request, graph::Graph, unit::Unit)
    if !needs_cache(request.isolation, unit)
        push!(progress.finished, unit.id)
        return nothing
    end
    push!(progress.running, unit.id.name)
    announce_progress(progress)
    outcome = precompile_unit(request.isolation, graph, unit, stderr)
    deleteat!(progress.running, findfirst(==(unit.id.name), progress.running))
    push!(progress.finished, unit.id)
    announce_progress(progress)
    return outcome
end

function precompile_unit(
    isolation::Union{IsolatedCaches, Nothing},
    graph::Graph,
    unit::Unit,
    log::IO,
)
    started = time()
    outcome = if isolation === nothing
        make_cache((flags, output) -> compile_cache(unit, flags, output), unit, log)
    else
        make_isolated_cache(isolation, graph, unit, log)
    end
    outcome === nothing &&
        println(stderr, "Precompiled $(unit.id.name) in $(round(Int, time() - started)) s")
    return outcome
end

function read_graph(request::Request)
    manifest = Manifest(Base.project_file_manifest_path(first(Base.load_path())))
    # Only an isolated build cannot leave them to be precompiled when they are loaded.
    if request.isolation !== nothing
        foreach(id -> add_standard_library!(manifest, id), request.packages)
    end
    return Graph(manifest, Dict(unit.id => unit for unit in units(manifest, request.packages)))
end

"Make the cache of `JlkilnRecompiled`. Gives `nothing` if the image is to do without it, as any image can."
function recompile(request::Request, graph::Graph)::Union{PkgId, Nothing}
    request.recompiling === nothing && return nothing
    unit = add_package!(graph.manifest, request.recompiling, request.packages)
    unit === nothing && return nothing
    if needs_cache(request.isolation, unit)
        announce("recompile")
        # Its errors must not be taken for the cause of a later failure.
        if precompile_unit(request.isolation, graph, unit, devnull) !== nothing
            println(stderr, "The invalidated code gets no cache, so each build compiles it.")
            return nothing
        end
    end
    spoils_recording = is_ordinary(unit.id) && !any(is_ordinary, loads(unit))
    return spoils_recording ? nothing : unit.id
end

function precompile_all(request::Request)
    graph = read_graph(request)
    permits = Base.Semaphore(request.processes)
    tasks = Dict{PkgId, Task}()
    progress = Progress(length(graph.units), PkgId[], String[])
    for unit in values(graph.units)
        tasks[unit.id] = Task() do
            for id in loads(unit)
                haskey(tasks, id) && fetch(tasks[id]) !== nothing && return :skipped
            end
            return Base.acquire(() -> visit!(progress, request, graph, unit), permits)
        end
    end
    foreach(schedule, values(tasks))
    foreach(wait, values(tasks))
    # A dependency that failed may never be loaded, so that is left for the loading to find out.
    for id in request.packages
        outcome = haskey(tasks, id) ? fetch(tasks[id]) : nothing
        outcome isa Exception && !(outcome isa Base.PrecompilableError) && throw(outcome)
    end

    recompiled = recompile(request, graph)
    recompiled === nothing || push!(progress.finished, recompiled)
    caches = request.isolation === nothing ?
        [] :
        link_caches(progress.finished, request.isolation.image_depot)
    uuid = recompiled === nothing ? nothing : string(recompiled.uuid)
    reply((; obstacle = nothing, caches, recompiled = uuid))
end

function main(request::Request)
    obstacle = request.layout === nothing ?
        nothing :
        call(load(:Assumptions), :broken_assumption, request.layout)
    reply((; obstacle, caches = []))
    obstacle === nothing && precompile_all(request)
end

end
