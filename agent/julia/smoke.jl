# The smoke test of a sysimage that names none: every package is in the image, the workload runs, and where the
# cell has a GPU, CUDA.jl runs a kernel.

module JlkilnSmoke

include("protocol.jl")
include("kernels/cuda.jl")

function main(request::Request)::Nothing
    for id in package_ids(request)
        Base.in_sysimage(id) || error("$(id.name) is not in the image")
        Base.require(id)
        println("loaded ", id.name)
    end
    haskey(request, "workload") && Base.include(Main, request["workload"])
    cuda = findfirst(Base.root_module_exists, CUDA_PACKAGES)
    if request["gpu"] && cuda !== nothing
        scope = Module(:JlkilnKernel)
        Core.eval(scope, :(const CUDA = $(Base.root_module(CUDA_PACKAGES[cuda]))))
        Base.include(scope, joinpath(@__DIR__, "smoke_kernel.jl"))
    end
    return nothing
end

end

JlkilnSmoke.main(JlkilnSmoke.read_request(popfirst!(ARGS)))
