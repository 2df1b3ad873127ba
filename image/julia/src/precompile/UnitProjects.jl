"An environment that holds nothing but what one package loads."
module UnitProjects

using Base: PkgId
using ..Manifests: Table
using ..Units: Manifest, listed

function in_order(ids::Union{Vector{PkgId}, Set{PkgId}})::Vector{PkgId}
    return sort!(collect(ids); by = id -> (id.name, id.uuid))
end

uuids(ids::Vector{PkgId})::String = "{" *
    join(String["$(repr(id.name)) = \"$(id.uuid)\"" for id in in_order(ids)], ", ") *
    "}"

function write_entry(io::IO, manifest::Manifest, id::PkgId)
    entry = manifest.entries[id]
    println(io, "[[deps.$(repr(id.name))]]")
    for key in ("uuid", "version", "git-tree-sha1", "path")
        haskey(entry, key) && println(io, key, " = ", repr(entry[key]))
    end
    println(io, "deps = ", uuids(manifest.dependencies[id]))
    println(io, "weakdeps = ", uuids(manifest.weak_dependencies[id]))
    for (name, triggers) in sort!(collect(get(entry, "extensions", Table())); by = first)
        println(
            io,
            "extensions.$(repr(name)) = ",
            repr(triggers isa String ? triggers : String[triggers...]),
        )
    end
end

"""
Write the environment in which `wanted` can be loaded, and return its folder.

A package may read any package's preferences, so it gets them all. A standard library reads none.
"""
function write_environment(
    folder::String,
    manifest::Manifest,
    wanted::Vector{PkgId},
    packages::Vector{PkgId},
)::String
    mkpath(folder)
    configured = PkgId[]
    if any(id -> haskey(manifest.entries[id], "git-tree-sha1"), packages)
        project_file = first(Base.load_path())
        preferences = joinpath(dirname(project_file), "LocalPreferences.toml")
        cp(preferences, joinpath(folder, basename(preferences)))
        project = Base.parsed_toml(project_file)
        named = merge(get(project, "extras", Table()), get(project, "deps", Table()))
        configured = filter(
            id -> haskey(Base.parsed_toml(preferences), id.name),
            listed(PkgId[], named),
        )
    end
    write(
        joinpath(folder, "Project.toml"),
        "deps = $(uuids(wanted))\nextras = $(uuids(configured))\n",
    )
    open(joinpath(folder, "Manifest.toml"), "w") do io
        println(io, "manifest_format = \"2.0\"")
        foreach(id -> write_entry(io, manifest, id), packages)
    end
    return folder
end

end
