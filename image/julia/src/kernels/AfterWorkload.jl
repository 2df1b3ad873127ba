"""
What follows the workload of a project that has CUDA.jl. An image is of use without any of it, so a
fault here does not fail the workload.
"""
module AfterWorkload

using ..CudaPackages: cache_module, cuda_module
using ..Facts: CACHES_GPU_CODE
using ..Jlkiln: call, load
using ..Protocol: reply
using ..Workload: CudaRequest, KernelFiles

"The parts of the trace, as ranges of bytes, that only say what was compiled to write kernels down."
const OWN_PARTS = Vector{Int}[]

"Julia traces a method once. So no finalizer may run meanwhile, or its methods would be left out too."
function outside_the_trace(work::Function, trace::String)
    was_enabled = GC.enable(false)
    start = filesize(trace)
    try
        return invokelatest(work)
    finally
        push!(OWN_PARTS, [start, filesize(trace)])
        GC.enable(was_enabled)
    end
end

"Write down the launched kernels that are not among `known`, and return all that were launched."
function capture(file::String, known::Vector)::Vector
    jobs = call(load(cache_module()), :launched_jobs)
    is_new(job::Any) = !any(
        other -> other.source === job.source && other.config === job.config,
        known,
    )
    call(load(:Capture), :write_kernels, file, filter(is_new, jobs))
    return jobs
end

function on_gpu(files::KernelFiles, trace::String)
    launched = outside_the_trace(() -> capture(files.launched, []), trace)
    call(load(:GpuWorkload), :run_common_operations)
    outside_the_trace(() -> capture(files.common, launched), trace)
end

function launched_count()::Int
    cuda = cuda_module()
    return cuda !== nothing && isdefined(cuda, :_kernel_instances) ?
        length(cuda._kernel_instances) :
        0
end

function main(request::CudaRequest)
    launched = launched_count()
    try
        if CACHES_GPU_CODE && cache_module() !== nothing
            request.kernels === nothing || on_gpu(request.kernels, request.trace)
            call(load(:GpuWorkload), :run_compiler)
        end
    catch exception
        message = first(split(sprint(showerror, exception), '\n'))
        println(stderr, "CUDA.jl's own code could not be traced: ", message)
    end
    reply((; launched, own_parts = OWN_PARTS))
end

end
