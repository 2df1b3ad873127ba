"The keys of its own preferences that a package read while it was compiled, with or without a cache."
module CompileTimePreferences

Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

preferences_read(id::Base.PkgId, ::Nothing) = get(Base.COMPILETIME_PREFERENCES, id.uuid, ())

function preferences_read(id::Base.PkgId, cache::String)
    # This has a table of values for each UUID, and under `unset` a list of keys for each.
    observed = Base.TOML.parse(Base.TOML.Parser{nothing}(Base.parse_cache_header(cache)[5]))
    uuid = string(id.uuid)
    set = keys(get(observed, uuid, Dict{String, Any}()))
    unset = get(get(observed, "unset", Dict{String, Any}()), uuid, String[])
    return union(set, unset)
end

end
