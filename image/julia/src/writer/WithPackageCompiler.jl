"""
Has PackageCompiler start the image process and link what it wrote.

It is given no packages. jlkiln's own program loads them, since the repair must be in place before
the first one.
"""
module WithPackageCompiler

import PackageCompiler

struct Request
    project::String
    image::String
    cpu_target::String
    flags::Vector{String}
    depots::Vector{String}
    request::String
end

function main(request::Request)
    # This process needs Julia's own caches. The writer must see only those that were made for the
    # image.
    ENV["JULIA_DEPOT_PATH"] = join(request.depots, Sys.iswindows() ? ';' : ':')
    ENV["JLKILN_REQUEST"] = request.request
    PackageCompiler.create_sysimage(
        String[];
        request.project,
        request.cpu_target,
        sysimage_path = request.image,
        script = joinpath(dirname(dirname(@__DIR__)), "bin", "write_image.jl"),
        sysimage_build_args = Cmd(request.flags),
    )
end

end
