"The keys of its own preferences that a package read while it was compiled, with or without a cache."
module CompileTimePreferences

Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

preferences_read(id::Base.PkgId, ::Nothing) = Base.get_compiletime_preferences(id.uuid)
preferences_read(::Base.PkgId, cache::String) = Base.parse_cache_header(cache)[5]

end
