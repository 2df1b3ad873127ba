"From 6.3, CUDA.jl attaches a kernel's machine code to its inferred code. See `cache_module`."
module CacheFrom63

using ..Cuda: CUDA, CompilerJob, CudaJob, GPUCompiler, method_instance, shared_owner

function is_compiled(job::CudaJob)::Bool
    results = GPUCompiler.cached_results(CUDA.CUDACompilerResults, job)
    return results !== nothing && results.image !== nothing
end

"CUDA.jl keeps the kernels' types and the configurations apart, so each pair is tried."
function launched_jobs()::Vector{CudaJob}
    jobs = CudaJob[]
    for kernel in values(CUDA._kernel_instances), config in values(CUDA._compiler_configs)
        callee, arguments = typeof(kernel).parameters
        job = CompilerJob(method_instance(Tuple{callee, arguments.parameters...}), config)
        is_compiled(job) && push!(jobs, job)
    end
    return jobs
end

"The machine code is taken off again. Left there, it would be used under any flags."
function look_up(job::CudaJob)::Vector{UInt8}
    results = CUDA.compile_or_lookup(job)
    image = results.image
    results.image = nothing
    return image
end

function share_inferred_code()
    @eval function GPUCompiler.cache_owner(
        ::GPUCompiler.PTXCompilerTarget,
        ::CUDA.CUDACompilerParams,
        always_inline::Bool,
    )
        return shared_owner(always_inline)
    end
end

"A later version takes its own relocations as a further argument, and then needs none of ours."
can_intercept_loading()::Bool = all(method -> method.nargs == 4, methods(CUDA.link_kernel))

function intercept_loading(callback::Function)
    @eval function CUDA.link_kernel(job::CudaJob, image::Vector{UInt8}, entry::String)
        signature = Tuple{CompilerJob, Vector{UInt8}, String}
        kernel = invoke(CUDA.link_kernel, signature, job, image, entry)
        $callback(kernel, image)
        return kernel
    end
end

end
