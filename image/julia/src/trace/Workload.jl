"""
Precompiles and loads the packages, then runs the workload. Julia traces what it compiles meanwhile.
"""
module Workload

# This code runs once, and compiling it would take longer than running it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

using ..Jlkiln: call, load
using ..Protocol: announce, reply

"Where to write down the kernels of the workload, and those of the common operations."
struct KernelFiles
    launched::String
    common::String
end

struct CudaRequest
    "The file that Julia writes its trace to."
    trace::String
    "Present if the workload has a GPU."
    kernels::Union{KernelFiles, Nothing}
end

struct Request
    packages::Vector{Base.PkgId}
    workload::Union{String, Nothing}
    cuda::Union{CudaRequest, Nothing}
end

"`--color=no` wraps the standard streams. A user's are bare, and code is compiled for their type."
function unwrap_streams()
    stdout isa IOContext && setglobal!(Base, :stdout, stdout.io)
    stderr isa IOContext && setglobal!(Base, :stderr, stderr.io)
end

function main(request::Request)
    foreach(Base.require, request.packages)
    reply((;))
    if request.workload !== nothing
        announce("workload")
        empty!(ARGS)
        unwrap_streams()
        Base.include(Main, request.workload)
    end
    request.cuda === nothing || call(load(:AfterWorkload), :main, request.cuda)
end

end
