# The smoke test of a sysimage that names none: every package is in the image, and where the cell has a
# GPU, CUDA.jl runs a kernel.

include("protocol.jl")

const CUDA_PACKAGES = (
    Base.PkgId(Base.UUID("052768ef-5323-5732-b1bb-66c8b64840ba"), "CUDA"),
    Base.PkgId(Base.UUID("bd0ed864-bdfe-4181-a5ed-ce625a5fdea2"), "CUDACore"),
)

function main(request::Request)::Nothing
    for id in package_ids(request)
        Base.in_sysimage(id) || error("$(id.name) is not in the image")
        Base.require(id)
        println("loaded ", id.name)
    end
    cuda = findfirst(Base.root_module_exists, CUDA_PACKAGES)
    if request["gpu"] && cuda !== nothing
        Core.eval(Main, :(const CUDA = $(Base.root_module(CUDA_PACKAGES[cuda]))))
        Base.include(Main, joinpath(@__DIR__, "smoke_kernel.jl"))
    end
    return nothing
end

main(read_request(ARGS[1]))
