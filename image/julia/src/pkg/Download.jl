"Downloads the packages of the active project's manifest, with their artifacts."
module Download

import Artifacts
import Pkg
import TOML
using ..Manifests: Table
using ..Protocol: reply
using ..Registries: with_registries

struct Request
    packages::Vector{Base.PkgId}
    "The names of the lazy artifacts that are wanted. With `nothing`, all are."
    lazy::Union{Vector{String}, Nothing}
end

"The entries of `file` for this platform, lazy ones too."
function platform_artifacts(file::String)::Table
    platform = Base.BinaryPlatforms.HostPlatform()
    names = keys(TOML.parsefile(file))
    entries = Table(name => Artifacts.artifact_meta(name, file; platform) for name in names)
    return filter!(entry -> entry.second !== nothing, entries)
end

"""
The entries that a package chooses with a script of its own. Pkg installs these even if they are
lazy.
"""
function selected_artifacts(selector::String)::Table
    triplet = Base.BinaryPlatforms.triplet(Base.BinaryPlatforms.HostPlatform())
    command = `$(Base.julia_cmd()) --startup-file=no -O0 --compile=min $selector $triplet`
    return TOML.parse(read(command, String))
end

function install_artifact(name::String, entry::Table, file::String)::String
    hash = Base.SHA1(entry["git-tree-sha1"])
    if !Artifacts.artifact_exists(hash)
        # One with no download was made on its author's machine. The package server may still have
        # it.
        get!(entry, "download", Any[])
        Pkg.Artifacts.ensure_artifact_installed(name, entry, file; quiet_download = true)
    end
    return Artifacts.artifact_path(hash)
end

struct Artifact
    name::String
    folder::String
    "Whether it is lazy, and no script has chosen it."
    is_optional::Bool
end

"Gives the package's artifacts, and the names of the lazy ones that could not be had."
function install_artifacts(folder::String, request::Request)::Tuple{
    Vector{Artifact},
    Vector{String},
}
    artifacts = Artifact[]
    lost = String[]
    selector = joinpath(folder, ".pkg", "select_artifacts.jl")
    for file in filter(isfile, joinpath.(folder, collect(Artifacts.artifact_names)))
        entries = isfile(selector) ? selected_artifacts(selector) : platform_artifacts(file)
        for name in sort!(collect(keys(entries)))
            entry = entries[name]
            is_optional = get(entry, "lazy", false) && !isfile(selector)
            is_named = request.lazy !== nothing && name in request.lazy
            is_optional && request.lazy !== nothing && !is_named && continue
            try
                push!(artifacts, Artifact(name, install_artifact(name, entry, file), is_optional))
            catch exception
                (is_optional && !is_named && !(exception isa InterruptException)) || rethrow()
                push!(lost, name)
            end
        end
    end
    return artifacts, lost
end

function main(request::Request)
    # An Overrides.toml in the user's depot names folders that no other machine has.
    foreach(empty!, values(Artifacts.load_overrides()))
    with_registries(() -> Pkg.instantiate(; allow_build = false, allow_autoprecomp = false))
    found = map(request.packages) do id
        folder = dirname(dirname(Base.locate_package(id)::String))
        artifacts, lost = install_artifacts(folder, request)
        (; uuid = string(id.uuid), folder, artifacts, lost)
    end
    return reply(found)
end

end
