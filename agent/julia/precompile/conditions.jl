# The conditions that a cache is made under: its clock, its seed and its count of cores.
#
# A precompile process gets a file with those that the build dictates, and `embedded/preload` adds the real ones
# for the rest. The file is then kept beside the cache, so that each build that uses the cache can record them.

const ORDINARY = "ordinary "

conditions_beside(cache::String)::String = first(splitext(cache)) * ".conditions"

"It exists only while the process runs."
conditions_file(isolation::Isolation, id::PkgId)::String = joinpath(unit_folder(isolation, id), "conditions")

function given_conditions(isolation::Isolation, id::PkgId)::String
    return get(isolation.conditions["caches"], string(id.uuid), isolation.conditions["other_caches"])
end

"The build's own cache of `id`, and the conditions that it was made under. Both are empty if there is none."
function kept_conditions(id::PkgId)::Tuple{Vector{String},String}
    files = cache_files(id, first(DEPOT_PATH))
    has_conditions = !isempty(files) && isfile(conditions_beside(first(files)))
    return files, has_conditions ? read(conditions_beside(first(files)), String) : ""
end

function drop_unfitting_cache(isolation::Isolation, id::PkgId)::Nothing
    files, conditions = kept_conditions(id)
    startswith(conditions, given_conditions(isolation, id)) || foreach(rm, files)
    return nothing
end

"Write the file for the process that precompiles `id`, and return that process's variables."
function write_conditions(isolation::Isolation, id::PkgId, obstacle::Union{String,Nothing})::Vector{Pair{String,Any}}
    given = given_conditions(isolation, id)
    file = conditions_file(isolation, id)
    write(file, obstacle === nothing ? given : given * ORDINARY * obstacle * "\n")
    obstacle === nothing && return Pair{String,Any}["JLKILN_CONDITIONS" => file]
    return Pair{String,Any}[name => isempty(value) ? nothing : value for (name, value) in isolation.ordinary_variables]
end

function take_conditions(isolation::Isolation, id::PkgId)::String
    conditions = read(conditions_file(isolation, id), String)
    rm(conditions_file(isolation, id))
    return conditions
end

"Why there is no use in trying to precompile `unit` reproducibly, or `nothing`."
function known_obstacle(isolation::Isolation, unit::Unit)::Union{String,Nothing}
    # jlkiln has ended an earlier driver while that process ran.
    isfile(conditions_file(isolation, unit.id)) && return "it stopped making progress"
    for id in isolation.loads[unit.id]
        occursin("\n" * ORDINARY, last(kept_conditions(id))) && return "it loads $(id.name)"
    end
    return nothing
end

"Why the process that printed `output` has failed."
function obstacle_in(output::String)::String
    own_words = match(r"jlkiln-preload: (.*)", output)
    own_words === nothing || return own_words[1]
    first_error = match(r"ERROR: (?:LoadError: )*(.{1,200})", output)
    return first_error === nothing ? "its process crashed" : "it failed with " * first_error[1]
end
