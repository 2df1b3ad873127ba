# Completes the manifest of the active project, changing as little of it as possible.

include("protocol.jl")
include("registries.jl")

import TOML

"Pin a `[sources]` URL in `manifest`. Pkg does so itself only from 1.11, and only for the active project."
function pin_repository!(manifest::Dict{String,Any}, source::Dict{String,Any})::Nothing
    spec = Pkg.PackageSpec(; url = source["url"], rev = get(source, "rev", nothing), subdir = get(source, "subdir", nothing))
    Pkg.API.handle_package_input!(spec)
    Pkg.Types.handle_repo_add!(Pkg.Types.Context(), spec)
    project = TOML.parsefile(Pkg.Types.projectfile_path(Pkg.Operations.find_installed(spec.name, spec.uuid, spec.tree_hash)))
    entry = Dict{String,Any}(
        "version" => get(project, "version", "0.0.0"),
        "uuid" => string(spec.uuid), "git-tree-sha1" => string(spec.tree_hash),
        "repo-url" => spec.repo.source, "repo-rev" => spec.repo.rev,
    )
    spec.repo.subdir === nothing || (entry["repo-subdir"] = spec.repo.subdir)
    manifest["deps"][spec.name] = [entry]
    return nothing
end

function main(request::Request)::Nothing
    path = joinpath(dirname(Base.active_project()), "Manifest.toml")
    manifest = TOML.parsefile(path)
    # Pkg would refuse to read it while these entries are missing.
    rm(path)
    foreach(source -> pin_repository!(manifest, source), request["repositories"])
    with_registries(; refresh = request["update"]) do
        open(io -> TOML.print(io, manifest), path, "w")
        try
            Pkg.resolve()
        catch error
            is_pkg_error(error) || rethrow()
            # A pin no longer fits the compat bounds, or this Julia.
            Pkg.update()
        end
    end
    return nothing
end

main(read_request(ARGS[1]))
