"What all known versions of CUDA.jl and GPUCompiler have in common. Load the packages first."
module Cuda

using ..CudaPackages: GPU_COMPILER, SERIALIZATION, cuda_module, renew_generators

const CUDA = cuda_module()::Module
const GPUCompiler = Base.root_module(GPU_COMPILER)
const Serialization = Base.root_module(SERIALIZATION)
const CompilerConfig = GPUCompiler.CompilerConfig
const CompilerJob = GPUCompiler.CompilerJob
const CudaJob = CompilerJob{GPUCompiler.PTXCompilerTarget, CUDA.CUDACompilerParams}

"""
The owner of inferred code. GPUCompiler's own differs between compute capabilities, but CUDA.jl infers
the same code for all of them.
"""
shared_owner(always_inline::Bool)::Tuple{Symbol, Bool} = (:jlkiln_cuda, always_inline)

"Julia's options that change a kernel's code."
function code_options()::NTuple{5, Int}
    options = Base.JLOptions()
    return (
        options.debug_level,
        options.check_bounds,
        options.fast_math,
        options.can_inline,
        options.code_coverage,
    )
end

function method_instance(@nospecialize(signature::Type))::Core.MethodInstance
    return Core.Compiler.specialize_method(Base._which(signature))
end

"""
Have the compiler see all methods, as it does in an image. From 6.3, CUDA.jl hides those from it that
came after it had started.
"""
function unfreeze_compiler()
    renew_generators(CUDA)
    isdefined(CUDA, :_initialization_world) || return
    CUDA._initialization_world[] = Base.get_world_counter()
end

"Stands for a GPU that is not there. CUDA.jl asks it for nothing but its compute capability."
struct AbsentGpu
    capability::VersionNumber
end

"CUDA.jl's own choice of instruction set for a GPU of `capability`."
function default_config(capability::VersionNumber)::CompilerConfig
    if !hasmethod(CUDA.capability, Tuple{AbsentGpu})
        @eval CUDA.capability(gpu::AbsentGpu) = gpu.capability
    end
    return invokelatest(CUDA._compiler_config, AbsentGpu(capability))
end

"`config` with the instruction set of `default`. It keeps such options of a launch as `maxregs`."
function retarget(config::CompilerConfig, default::CompilerConfig)::CompilerConfig
    source(name::Symbol) = name in (:cap, :ptx, :feature_set) ? default.target : config.target
    names = fieldnames(GPUCompiler.PTXCompilerTarget)
    fields = (name => getfield(source(name), name) for name in names)
    target = GPUCompiler.PTXCompilerTarget(; fields...)
    return CompilerConfig(config; target, default.params)
end

function sample_kernel(values::AbstractVector{Float32})
    index = CUDA.threadIdx().x
    values[index] = sqrt(values[index]) + 1
    return nothing
end

"A small kernel, for a GPU that every toolkit from 10 supports."
function sample_job()::CudaJob
    signature = Tuple{typeof(sample_kernel), CUDA.CuDeviceArray{Float32, 1, CUDA.AS.Global}}
    config = default_config(v"7.5")
    return CompilerJob(method_instance(signature), config, Base.get_world_counter())
end

end
