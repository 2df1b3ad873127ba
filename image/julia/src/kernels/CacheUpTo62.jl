"CUDA.jl from 5.0 to 6.2 keeps its kernels in a table for each context. See `cache_module`."
module CacheUpTo62

using ..Cuda: CUDA, CompilerJob, CudaJob, GPUCompiler, shared_owner

function launched_jobs()::Vector{CudaJob}
    keys_in_use = (key for cache in values(CUDA._compiler_caches) for key in keys(cache))
    return CudaJob[
        CompilerJob(entry.def, config)
        for (entry, config) in keys_in_use
        if entry isa Core.CodeInstance
    ]
end

function look_up(job::CudaJob)::Vector{UInt8}
    link(::CompilerJob, compiled::NamedTuple) = compiled.image
    cache = Dict{Any, Vector{UInt8}}()
    return GPUCompiler.cached_compilation(cache, job.source, job.config, CUDA.compile, link)
end

function share_inferred_code()
    @eval GPUCompiler.ci_cache_token(job::CudaJob) = shared_owner(job.config.always_inline)
end

can_intercept_loading()::Bool = only(methods(CUDA.link)).nargs == 3

function intercept_loading(callback::Function)
    @eval function CUDA.link(job::CudaJob, compiled::Any)
        kernel = invoke(CUDA.link, Tuple{CompilerJob, Any}, job, compiled)
        $callback(kernel, compiled.image)
        return kernel
    end
end

end
