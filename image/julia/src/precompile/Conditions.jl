"""
The conditions that a cache is made under: its clock, its seed and its count of cores.

A precompile process gets a file with those that the build dictates, and `embedded/preload` adds the
real ones for the rest. The file is then kept beside the cache, so that each build that uses the
cache can record them.
"""
module Conditions

using Base: PkgId
using ..CacheFiles: cache_files, conditions_beside

"The start of the line that says why a cache was made in the ordinary way."
const ORDINARY = "ordinary "

"""
The build's own cache of `id`, and the conditions that it was made under. Both are empty if there is
none.
"""
function kept_conditions(id::PkgId)::Tuple{Vector{String}, String}
    files = cache_files(id, first(DEPOT_PATH))
    has_conditions = !isempty(files) && isfile(conditions_beside(first(files)))
    return files, has_conditions ? read(conditions_beside(first(files)), String) : ""
end

"Remove the cache of `id` unless it was made under the conditions that are `given`."
function drop_unfitting_cache(id::PkgId, given::String)
    files, conditions = kept_conditions(id)
    startswith(conditions, given) || foreach(rm, files)
end

is_ordinary(id::PkgId) = occursin("\n" * ORDINARY, last(kept_conditions(id)))

"The text that a process starts with. With an `obstacle`, that process is an ordinary one."
function conditions_text(given::String, obstacle::Union{String, Nothing})
    return obstacle === nothing ? given : given * ORDINARY * obstacle * "\n"
end

"Why the process that printed `output` has failed."
function obstacle_in(output::String)::String
    own_words = match(r"jlkiln-preload: (.*)", output)
    own_words === nothing || return own_words[1]
    first_error = match(r"ERROR: (?:LoadError: )*(.{1,200})", output)
    return first_error === nothing ? "its process crashed" : "it failed with " * first_error[1]
end

end
