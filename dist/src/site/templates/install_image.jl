# Written by jlkiln. It installs an image of the Artifacts.toml beside it, with Pkg alone:
#
#     include("install_image.jl")
#     folder = install_image("solver-julia-1.12.5", "Artifacts.toml")

import Pkg

"Install the artifact `name` of `file`, add its layers to its folder, and return that folder."
function install_image(name::AbstractString, file::AbstractString)::String
    folder = Pkg.Artifacts.ensure_artifact_installed(String(name), String(file))
    for layer in get(Pkg.Artifacts.artifact_meta(name, file), "layers", [])
        mark = joinpath(folder, ".layer-" * layer["parts"][1]["sha256"])
        isfile(mark) && continue
        mktempdir(dirname(folder)) do scratch
            move_entries(unpack_layer(layer["parts"], scratch), folder)
        end
        touch(mark)
    end
    return folder
end

function unpack_layer(parts::AbstractVector, scratch::String)::String
    archive = joinpath(scratch, "layer.tar.gz")
    open(archive, "w") do whole
        for part in parts
            file = joinpath(scratch, part["sha256"])
            Pkg.PlatformEngines.download_verify(part["url"], part["sha256"], file)
            open(content -> write(whole, content), file)
            rm(file)
        end
    end
    files = joinpath(scratch, "files")
    Pkg.PlatformEngines.unpack(archive, files)
    return files
end

function move_entries(source::String, target::String)
    for name in readdir(source)
        entry = joinpath(source, name)
        place = joinpath(target, name)
        if isdir(place) && !islink(entry)
            move_entries(entry, place)
        else
            mv(entry, place; force = true)
        end
    end
end
