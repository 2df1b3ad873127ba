"""
Making a cache whose bytes depend on its own package and that one's dependencies, and on nothing
else.

Whatever a precompile process reads moves the addresses in it, and so changes what it writes. So it
gets a depot and an environment that hold only what it loads. Other projects can then share the
cache.
"""
module Isolated

using Base: PkgId
using ..CacheFiles: keep_cache, link_caches
using ..Conditions: conditions_text, is_ordinary, obstacle_in
using ..DeviceCode: make_cache
using ..Manifests: Table
using ..OneCache: NOT_PRECOMPILABLE
using ..UnitProjects: in_order, write_environment
using ..Units: Manifest, Unit, add_closure!, loads

struct IsolatedCaches
    "Where each unit gets a folder of its own."
    folder::String
    "It has a file for each package, whose text seeds its random numbers."
    cache_keys::String
    image_depot::String
    "The conditions that a cache must be made under, by its UUID."
    conditions::Table
    other_conditions::String
    "What makes a process an ordinary one. It is `nothing` where every cache must be reproducible."
    ordinary_variables::Union{Table, Nothing}
end

"All the units of a build, by their ids, and the manifest that they come from."
struct Graph
    manifest::Manifest
    units::Dict{PkgId, Unit}
end

const SCRIPT = joinpath(dirname(dirname(@__DIR__)), "bin", "precompile_one.jl")

unit_folder(isolation::IsolatedCaches, id::PkgId) = joinpath(
    isolation.folder,
    "$(id.name)-$(id.uuid)",
)

"It exists only while the unit's process runs."
function conditions_file(isolation::IsolatedCaches, id::PkgId)
    return joinpath(unit_folder(isolation, id), "conditions")
end

function given_conditions(isolation::IsolatedCaches, id::PkgId)::String
    return get(isolation.conditions, string(id.uuid), isolation.other_conditions)
end

is_developed(entry::Table)::Bool = haskey(entry, "path") && !haskey(entry, "is_generated")

"Add all that `unit` loads, directly or not, to `found`."
function add_loaded!(found::Set{PkgId}, graph::Graph, unit::Unit)
    for id in loads(unit)
        id in found && continue
        push!(found, id)
        haskey(graph.units, id) && add_loaded!(found, graph, graph.units[id])
    end
    return found
end

"Why there is no use in trying to precompile `unit` reproducibly, or `nothing`."
function known_obstacle(isolation::IsolatedCaches, unit::Unit)::Union{String, Nothing}
    # jlkiln has ended an earlier run of this program while that process ran.
    isfile(conditions_file(isolation, unit.id)) && return "it stopped making progress"
    for id in loads(unit)
        is_ordinary(id) && return "it loads $(id.name)"
    end
    return nothing
end

"""
As `make_cache`. A package that cannot be precompiled reproducibly is precompiled in the ordinary
way, if that is allowed.
"""
function make_isolated_cache(isolation::IsolatedCaches, graph::Graph, unit::Unit, log::IO)
    make(obstacle::Union{String, Nothing}, into::IO) = make_cache(unit, into) do flags, output
        compile_isolated(isolation, graph, unit, obstacle, flags, output)
    end
    isolation.ordinary_variables === nothing && return make(nothing, log)
    obstacle = known_obstacle(isolation, unit)
    if obstacle === nothing
        # The errors of this attempt must not be taken for the cause of a later failure.
        held_back = IOBuffer()
        outcome = make(nothing, held_back)
        output = String(take!(held_back))
        if outcome === nothing || outcome isa Base.PrecompilableError
            print(log, output)
            return outcome
        end
        obstacle = obstacle_in(output)
    end
    return make(obstacle, log)
end

"The variables of the process that precompiles `id`, but for its paths."
function unit_variables(isolation::IsolatedCaches, id::PkgId, obstacle::Union{String, Nothing})
    seed = joinpath(isolation.cache_keys, id.name)
    variables = Pair{String, Any}["JLKILN_SEED" => isfile(seed) ? read(seed, String) : ""]
    # It warms itself up by compiling for the builder's processor, whose name would stay in its cache.
    id.name == "GPUCompiler" && push!(variables, "JLKILN_PLAIN_HOST" => "1")
    obstacle === nothing &&
        return push!(variables, "JLKILN_CONDITIONS" => conditions_file(isolation, id))
    for (name, value) in isolation.ordinary_variables
        push!(variables, name => isempty(value) ? nothing : value)
    end
    return variables
end

"""
As `compile_cache`. With an `obstacle` to making it reproducibly, the cache is made in the ordinary
way.

Julia takes a precompile process's paths from its parent, so it gets a parent of its own.
"""
function compile_isolated(
    isolation::IsolatedCaches,
    graph::Graph,
    unit::Unit,
    obstacle::Union{String, Nothing},
    flags::Cmd,
    output::IO,
)
    folder = unit_folder(isolation, unit.id)
    rm(folder; force = true, recursive = true)
    depot = joinpath(folder, "depot")
    link_caches(collect(add_loaded!(Set{PkgId}(), graph, unit)), depot)
    file = conditions_file(isolation, unit.id)
    write(file, conditions_text(given_conditions(isolation, unit.id), obstacle))

    variables = unit_variables(isolation, unit.id, obstacle)
    push!(variables, "JULIA_DEPOT_PATH" => join([depot; DEPOT_PATH[2:end]], ':'))
    wanted = unit.is_extension ? unit.needs : [unit.id]
    packages = in_order(add_closure!(Set{PkgId}(), graph.manifest, wanted))
    # The user's own code may read anything in the environment, and its cache's key covers all of
    # that.
    is_own = any(id -> is_developed(graph.manifest.entries[id]), packages)
    if !is_own
        project = write_environment(joinpath(folder, "project"), graph.manifest, wanted, packages)
        push!(variables, "JULIA_LOAD_PATH" => project * ":@stdlib")
    end

    ids = String["$(id.uuid) $(id.name)" for id in PkgId[unit.id; in_order(unit.extensions)]]
    parent = `$(Base.julia_cmd()) --startup-file=no $SCRIPT $(unit.is_extension) $(length(ids)) $ids $flags`
    parent = Cmd(addenv(parent, variables...); dir = is_own ? pwd() : folder, ignorestatus = true)
    process = run(pipeline(parent; stdin = devnull, stdout = output, stderr = output))
    conditions = read(file, String)
    rm(file)
    process.exitcode == NOT_PRECOMPILABLE && return Base.PrecompilableError()
    success(process) || error("Failed to precompile $(repr("text/plain", unit.id)).")
    return keep_cache(unit.id, depot, conditions)
end

end
