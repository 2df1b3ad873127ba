# Has PackageCompiler start the image writer and link what it wrote. It is given no packages: jlkiln's own
# driver loads them, since the repair must be in place before the first one.

include("protocol.jl")

import PackageCompiler

function main(request::Request)::Nothing
    # This process needs Julia's own caches. The writer must see only those that were made for the image.
    ENV["JULIA_DEPOT_PATH"] = request["depot_path"]
    PackageCompiler.create_sysimage(
        String[];
        project = request["project"], sysimage_path = request["image"], cpu_target = request["cpu_target"],
        script = joinpath(@__DIR__, "image.jl"), sysimage_build_args = Cmd(strings(request, "flags")),
    )
    return nothing
end

main(read_request(ARGS[1]))
