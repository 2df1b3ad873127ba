"What a sysimage needs in order to tell when it is stale."
module Sysimage

# This code runs once, and compiling it would take longer than running it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

import ..JlkilnRuntime as Runtime
using ..WriterRequests: Request

"The keys of the preferences that the package `id` read while it was compiled."
function preferences_read(id::Base.PkgId)::Vector{String}
    cache = Base.pkgorigins[id].cachepath
    return cache === nothing ?
        Base.get_compiletime_preferences(id.uuid) :
        Base.parse_cache_header(cache)[5]
end

function define(request::Request, ::Vector{Module})
    for package in Runtime.Staleness.describe_packages(request.root, request.developed)
        id = Base.PkgId(Base.UUID(package.uuid), package.name)
        values = Base.get_preferences(id.uuid)
        for key in preferences_read(id)
            package.preferences[key] = get(values, key, nothing)
        end
        push!(Runtime.BUILT_PACKAGES, package)
    end
    return Dict{String, Any}()
end

entry_methods() = Method[]

end
