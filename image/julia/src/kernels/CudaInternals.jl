"The parts of CUDA.jl and GPUCompiler that shipping kernels leans on."
module CudaInternals

using ..Facts: CACHES_GPU_CODE

const GPU_COMPILER = Base.PkgId(Base.UUID("61eb1bfa-7361-4325-ad38-22787b887f55"), "GPUCompiler")
const SERIALIZATION = Base.PkgId(Base.UUID("9e88b42a-f829-5b0c-bbe9-9e923198166b"), "Serialization")
const CUDA_PACKAGES = (
    Base.PkgId(Base.UUID("bd0ed864-bdfe-4181-a5ed-ce625a5fdea2"), "CUDACore"),
    Base.PkgId(Base.UUID("052768ef-5323-5732-b1bb-66c8b64840ba"), "CUDA"),
)

"""
The loaded module that compiles kernels, or `nothing` if its kernels cannot be shipped.

From 6.3, CUDA.jl has other caches than these.
"""
function cuda_module()::Union{Module, Nothing}
    CACHES_GPU_CODE || return nothing
    for id in filter(Base.root_module_exists, CUDA_PACKAGES)
        cuda = Base.root_module(id)
        isdefined(cuda, :_compiler_caches) && isdefined(cuda, :CUDACompilerParams) && return cuda
    end
    return nothing
end

"Julia's options that change a kernel's code."
code_options()::Tuple{Int, Int} = (Base.JLOptions().debug_level, Base.JLOptions().check_bounds)

end
