# Making a cache whose bytes depend on its own package and that one's dependencies, and on nothing else.
#
# Whatever a precompile process reads moves the addresses in it, and so changes what it writes. So it gets
# a depot and an environment that hold only what it loads. Other projects can then share the cache.

struct Isolation
    "Where each unit gets a folder of its own."
    folder::String
    "A file for each package, whose text seeds its random numbers."
    seeds::String
    "The conditions that each cache is to be made under. See `conditions.jl`."
    conditions::Table
    "What makes a process an ordinary one. It is `nothing` where every cache must be reproducible."
    ordinary_variables::Union{Table,Nothing}
    manifest::Manifest
    "What each unit loads directly."
    loads::Dict{PkgId,Vector{PkgId}}
end

function Isolation(settings::Table, manifest::Manifest, loads::Dict{PkgId,Vector{PkgId}})::Isolation
    ordinary_variables = get(settings, "ordinary_variables", nothing)
    return Isolation(settings["folder"], settings["seeds"], settings["conditions"], ordinary_variables, manifest, loads)
end

in_order(ids::Union{Vector{PkgId},Set{PkgId}})::Vector{PkgId} = sort!(collect(ids); by = id -> (id.name, id.uuid))

function add_loaded!(found::Set{PkgId}, isolation::Isolation, id::PkgId)::Set{PkgId}
    for other in get(isolation.loads, id, PkgId[])
        other in found || add_loaded!(push!(found, other), isolation, other)
    end
    return found
end

"The cache of `id` in `depot`, and its library if it has one."
function cache_files(id::PkgId, depot::String)::Vector{String}
    caches = Base.find_all_in_cache_path(id, [depot])
    return filter!(isfile, String[caches; Base.ocachefile_from_cachefile.(caches)])
end

"Give `depot` the caches of `ids`. Returns the name and the file of each."
function link_caches(ids::Vector{PkgId}, depot::String)::Vector{Table}
    store = first(DEPOT_PATH)
    linked = Table[]
    mkpath(depot)
    # A build script may have left something there for its package.
    symlink(joinpath(store, "scratchspaces"), joinpath(depot, "scratchspaces"))
    for id in ids, file in cache_files(id, store)
        twin = depot * chopprefix(file, store)
        mkpath(dirname(twin))
        hardlink(file, twin)
        endswith(file, ".ji") && push!(linked, Table("package" => id.name, "uuid" => string(id.uuid), "file" => file))
    end
    return linked
end

uuids(ids::Vector{PkgId})::String = "{" * join(String["$(repr(id.name)) = \"$(id.uuid)\"" for id in in_order(ids)], ", ") * "}"

function write_entry(io::IO, manifest::Manifest, id::PkgId)::Nothing
    entry = manifest.entries[id]
    println(io, "[[deps.$(repr(id.name))]]")
    for key in ("uuid", "version", "git-tree-sha1")
        haskey(entry, key) && println(io, key, " = ", repr(entry[key]))
    end
    println(io, "deps = ", uuids(manifest.dependencies[id]))
    println(io, "weakdeps = ", uuids(manifest.weak_dependencies[id]))
    for (name, triggers) in sort!(collect(get(entry, "extensions", Table())); by = first)
        println(io, "extensions.$(repr(name)) = ", repr(triggers isa String ? triggers : String[triggers...]))
    end
    return nothing
end

"""
Write the environment in which `wanted` can be loaded, and return its folder.

A package may read any package's preferences, so it gets them all. A standard library reads none.
"""
function write_environment(folder::String, manifest::Manifest, wanted::Vector{PkgId}, packages::Vector{PkgId})::String
    mkpath(folder)
    configured = PkgId[]
    if any(id -> haskey(manifest.entries[id], "git-tree-sha1"), packages)
        project_file = first(Base.load_path())
        preferences = joinpath(dirname(project_file), "LocalPreferences.toml")
        cp(preferences, joinpath(folder, basename(preferences)))
        project = Base.parsed_toml(project_file)
        named = merge(get(project, "extras", Table()), get(project, "deps", Table()))
        configured = filter(id -> haskey(Base.parsed_toml(preferences), id.name), listed(Table(), named))
    end
    write(joinpath(folder, "Project.toml"), "deps = $(uuids(wanted))\nextras = $(uuids(configured))\n")
    open(joinpath(folder, "Manifest.toml"), "w") do io
        println(io, "manifest_format = \"2.0\"")
        foreach(id -> write_entry(io, manifest, id), packages)
    end
    return folder
end

unit_folder(isolation::Isolation, id::PkgId)::String = joinpath(isolation.folder, "$(id.name)-$(id.uuid)")

"""
As `compile_cache`. With an `obstacle` to making it reproducibly, the cache is made in the ordinary way.

Julia takes a precompile process's paths from its parent, so it gets a parent of its own.
"""
function compile_isolated(
    isolation::Isolation, unit::Unit, extensions::Vector{PkgId}, obstacle::Union{String,Nothing}, output::IO,
)::Any
    manifest = isolation.manifest
    folder = unit_folder(isolation, unit.id)
    rm(folder; force = true, recursive = true)
    depot = joinpath(folder, "depot")
    link_caches(collect(add_loaded!(Set{PkgId}(), isolation, unit.id)), depot)

    seed = joinpath(isolation.seeds, unit.id.name)
    variables = write_conditions(isolation, unit.id, obstacle)
    push!(variables, "JLKILN_SEED" => isfile(seed) ? read(seed, String) : "")
    push!(variables, "JULIA_DEPOT_PATH" => join([depot; DEPOT_PATH[2:end]], ':'))
    wanted = unit.is_extension ? unit.needs : [unit.id]
    packages = in_order(add_closure!(Set{PkgId}(), manifest, wanted))
    # The user's own code may read anything in the environment, and its cache's key covers all of that.
    is_own = any(id -> haskey(manifest.entries[id], "path"), packages)
    if !is_own
        push!(variables, "JULIA_LOAD_PATH" => write_environment(joinpath(folder, "project"), manifest, wanted, packages) * ":@stdlib")
    end
    ids = String["$(id.uuid) $(id.name)" for id in PkgId[unit.id; in_order(extensions)]]
    flags = get(task_local_storage(), :jlkiln_flags, ``)
    parent = `$(Base.julia_cmd()) --startup-file=no $(joinpath(@__DIR__, "one.jl")) $(unit.is_extension) $(length(ids)) $ids $flags`
    parent = Cmd(addenv(parent, variables...); dir = is_own ? pwd() : folder, ignorestatus = true)
    process = run(pipeline(parent; stdin = devnull, stdout = output, stderr = output))
    conditions = take_conditions(isolation, unit.id)
    process.exitcode == NOT_PRECOMPILABLE && return Base.PrecompilableError()
    success(process) || error("Failed to precompile $(repr("text/plain", unit.id)).")
    return keep_cache(unit.id, depot, conditions)
end

"Make the new cache of `id` in `depot` its only one in the build's own depot. Returns its files."
function keep_cache(id::PkgId, depot::String, conditions::String)::Tuple
    store = first(DEPOT_PATH)
    foreach(rm, cache_files(id, store))
    files = cache_files(id, depot)
    kept = String[store * chopprefix(file, depot) for file in files]
    mkpath(dirname(first(kept)))
    # The cache itself goes last, so that a build that is killed leaves none without the rest.
    write(conditions_beside(first(kept)), conditions)
    foreach(mv, reverse(files), reverse(kept))
    return Tuple(kept)
end
