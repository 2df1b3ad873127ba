"What a sysimage needs in order to tell when it is stale."
module Sysimage

# This code runs once, and compiling it would take longer than running it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

import ..JlkilnRuntime as Runtime
using ..CompileTimePreferences: preferences_read
using ..WriterRequests: Request

function define(request::Request, ::Vector{Module})
    for package in Runtime.Staleness.describe_packages(request.root, request.developed)
        id = Base.PkgId(Base.UUID(package.uuid), package.name)
        values = Base.get_preferences(id.uuid)
        for key in preferences_read(id, Base.pkgorigins[id].cachepath)
            package.preferences[key] = get(values, key, nothing)
        end
        push!(Runtime.BUILT_PACKAGES, package)
    end
    return Dict{String, Any}()
end

entry_methods() = Method[]

end
