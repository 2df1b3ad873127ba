"Moving caches between the build's own depot and those of isolated processes."
module CacheFiles

using Base: PkgId

struct CacheFile
    package::String
    uuid::String
    file::String
end

"The file with the conditions that `cache` was made under."
conditions_beside(cache::String) = first(splitext(cache)) * ".conditions"

"The cache of `id` in `depot`, and its library if it has one."
function cache_files(id::PkgId, depot::String)::Vector{String}
    caches = Base.find_all_in_cache_path(id, [depot])
    return filter!(isfile, String[caches; Base.ocachefile_from_cachefile.(caches)])
end

"Give `depot` the caches of `ids`. Returns the name and the file of each."
function link_caches(ids::Vector{PkgId}, depot::String)::Vector{CacheFile}
    store = first(DEPOT_PATH)
    linked = CacheFile[]
    mkpath(depot)
    # A build script may have left something there for its package.
    symlink(joinpath(store, "scratchspaces"), joinpath(depot, "scratchspaces"))
    for id in ids, file in cache_files(id, store)
        twin = depot * chopprefix(file, store)
        mkpath(dirname(twin))
        hardlink(file, twin)
        endswith(file, ".ji") && push!(linked, CacheFile(id.name, string(id.uuid), file))
    end
    return linked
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

end
