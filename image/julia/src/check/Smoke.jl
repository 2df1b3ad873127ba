"""
The smoke test of a sysimage that names none: every package is in the image, the workload runs, and
where the cell has a GPU, CUDA.jl runs a kernel.
"""
module Smoke

using ..CudaPackages: cuda_module

struct Request
    packages::Vector{Base.PkgId}
    workload::Union{String, Nothing}
    gpu::Bool
end

function main(request::Request)
    for id in request.packages
        Base.in_sysimage(id) || error("$(id.name) is not in the image")
        Base.require(id)
        println("loaded ", id.name)
    end
    request.workload === nothing || Base.include(Main, request.workload)
    cuda = cuda_module()
    if request.gpu && cuda !== nothing
        scope = Module(:JlkilnKernel)
        Core.eval(scope, :(const CUDA = $cuda))
        Base.include(scope, joinpath(@__DIR__, "kernel.jl"))
    end
end

end
