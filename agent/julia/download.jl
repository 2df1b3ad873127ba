# Downloads the packages of the active project's manifest, with every artifact that they may ask for.

include("protocol.jl")
include("registries.jl")

import Artifacts, TOML

"The entries of `file` for this platform, lazy ones too. A package may choose them with a script of its own."
function select_artifacts(folder::String, file::String)::Dict{String,Any}
    platform = Base.BinaryPlatforms.HostPlatform()
    selector = joinpath(folder, ".pkg", "select_artifacts.jl")
    if isfile(selector)
        triplet = Base.BinaryPlatforms.triplet(platform)
        command = `$(Base.julia_cmd()) --startup-file=no -O0 --compile=min $selector $triplet`
        return TOML.parse(read(command, String))
    end
    names = keys(TOML.parsefile(file))
    entries = Dict{String,Any}(name => Artifacts.artifact_meta(name, file; platform) for name in names)
    return filter!(entry -> entry.second !== nothing, entries)
end

function install_artifacts(folder::String)::Vector{String}
    paths = String[]
    files = filter(isfile, joinpath.(folder, collect(Artifacts.artifact_names)))
    for file in files, (name, entry) in select_artifacts(folder, file)
        hash = Base.SHA1(entry["git-tree-sha1"])
        if !Artifacts.artifact_exists(hash)
            # One with no download was made on its author's machine. The package server may still have it.
            get!(entry, "download", Any[])
            Pkg.Artifacts.ensure_artifact_installed(name, entry, file; quiet_download = true)
        end
        push!(paths, Artifacts.artifact_path(hash))
    end
    return paths
end

function main(request::Request)::Nothing
    # An Overrides.toml in the user's depot names folders that no other machine has.
    foreach(empty!, values(Artifacts.load_overrides()))
    with_registries(() -> Pkg.instantiate(; allow_build = false, allow_autoprecomp = false))
    found = map(package_ids(request)) do id
        folder = dirname(dirname(Base.locate_package(id)::String))
        Dict{String,Any}("uuid" => string(id.uuid), "folder" => folder, "artifacts" => install_artifacts(folder))
    end
    return reply(request, found)
end

main(read_request(ARGS[1]))
