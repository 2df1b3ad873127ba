"""
Compiles the kernels that were launched, for each compute capability, and writes them to a file for
`JlkilnKernels`. That needs no GPU.
"""
module CompileKernels

using ..CudaPackages: cache_module
using ..Jlkiln: call, load

struct Request
    packages::Vector{Base.PkgId}
    "What `Capture` has written of the workload's kernels, and of the common operations'."
    launched::Union{String, Nothing}
    common::Union{String, Nothing}
    capabilities::Vector{String}
    share::Int
    shares::Int
    output::String
end

function main(request::Request)
    foreach(Base.require, request.packages)
    name = invokelatest(cache_module)
    name === nothing && error("jlkiln does not know how this version of CUDA.jl keeps its kernels")
    cache = load(name)
    call(cache, :share_inferred_code)
    table = load(:KernelTable)
    call(load(:Cuda), :unfreeze_compiler)
    call(table, :write_table, request, call(cache, :can_intercept_loading))
end

end
