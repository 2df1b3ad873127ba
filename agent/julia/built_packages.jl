# Part of the image driver: what the image needs in order to tell when it is stale.

"The keys of the preferences that the package `id` read while it was compiled."
function preferences_read(id::Base.PkgId)::Vector{String}
    cache = Base.pkgorigins[id].cachepath
    return cache === nothing ? Base.get_compiletime_preferences(id.uuid) : Base.parse_cache_header(cache)[5]
end

function note_packages(request::Request)::Nothing
    for package in Runtime.describe_packages(request["root"], request["developed"])
        id = Base.PkgId(Base.UUID(package.uuid), package.name)
        values = Base.get_preferences(id.uuid)
        for key in preferences_read(id)
            package.preferences[key] = get(values, key, nothing)
        end
        push!(Runtime.BUILT_PACKAGES, package)
    end
    return nothing
end
