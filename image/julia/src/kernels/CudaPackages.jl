"Finding CUDA.jl among the loaded packages."
module CudaPackages

const GPU_COMPILER = Base.PkgId(Base.UUID("61eb1bfa-7361-4325-ad38-22787b887f55"), "GPUCompiler")
const SERIALIZATION = Base.PkgId(Base.UUID("9e88b42a-f829-5b0c-bbe9-9e923198166b"), "Serialization")
const CUDA_PACKAGES = (
    Base.PkgId(Base.UUID("bd0ed864-bdfe-4181-a5ed-ce625a5fdea2"), "CUDACore"),
    Base.PkgId(Base.UUID("052768ef-5323-5732-b1bb-66c8b64840ba"), "CUDA"),
)

"The module that compiles and launches kernels: CUDACore from CUDA.jl 6, and CUDA before."
function cuda_module()::Union{Module, Nothing}
    index = findfirst(Base.root_module_exists, CUDA_PACKAGES)
    return index === nothing ? nothing : Base.root_module(CUDA_PACKAGES[index])
end

"""
Have the `@generated` functions of CUDA.jl and its compiler run with today's methods.

Julia runs a generator with the methods that there were at its definition, and an image has no code
for those. These generators only build LLVM's IR, which later methods do not change.
"""
function renew_generators(cuda::Module)
    compiler = Base.root_module(GPU_COMPILER)
    packages = (cuda, compiler, compiler.LLVM)
    world = Base.get_world_counter()
    for table in (Core.methodtable, cuda.method_table)
        Base.visit(table) do method::Method
            is_wanted = Base.hasgenerator(method) && Base.moduleroot(method.module) in packages
            is_wanted && @atomic method.primary_world = world
        end
    end
end

"""
The name of the module that knows how the loaded CUDA.jl keeps its kernels, or `nothing` if none does.

Each such module has these functions:

- `launched_jobs()` returns a job for each kernel that was launched.
- `look_up(job)` returns the machine code of `job`, by the way that a launch takes.
- `share_inferred_code()` has GPUCompiler keep its inferred code under `Cuda.shared_owner`.
- `can_intercept_loading()` tells whether `intercept_loading` would see every kernel.
- `intercept_loading(callback)` has CUDA.jl call `callback(kernel, image)` once it has loaded one.
"""
function cache_module()::Union{Symbol, Nothing}
    cuda = cuda_module()
    (cuda !== nothing && isdefined(cuda, :CUDACompilerParams)) || return nothing
    isdefined(cuda, :compile_or_lookup) && return :CacheFrom63
    isdefined(cuda, :_compiler_caches) && return :CacheUpTo62
    return nothing
end

end
