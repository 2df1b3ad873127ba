"""
Brings the kernels that a workload launched into an image.

It infers them while it precompiles, so its cache holds GPUCompiler's inferred code. Julia drops
that code if a method that it depends on changes. While it stands, CUDA.jl gets the kernel's machine
code from here, and compiles nothing.
"""
module JlkilnKernels

include("../../../src/Jlkiln.jl")
foreach(Jlkiln.load, (:CudaInternals, :Facts, :Kernels))

using .Jlkiln.CudaInternals: GPU_COMPILER, SERIALIZATION, code_options, cuda_module
using .Jlkiln.Facts: verify_cached_code
using .Jlkiln.Kernels: Request

const REQUEST = Jlkiln.Protocol.read_request(Request, ENV["JLKILN_REQUEST"])
foreach(Base.require, REQUEST.packages)

const CUDA = cuda_module()::Module
const GPUCompiler = Base.root_module(GPU_COMPILER)
const CudaJob = GPUCompiler.CompilerJob{GPUCompiler.PTXCompilerTarget, CUDA.CUDACompilerParams}

struct Kernel
    signature::Type
    config::GPUCompiler.CompilerConfig
    options::Tuple{Int, Int}
    "What CUDA.jl's `compile` gave, or `nothing` if only the inferred code is shipped."
    code::Any
end

const KERNELS = Kernel[]

function infer(kernel::Kernel)
    callee, arguments... = kernel.signature.parameters
    instance = GPUCompiler.methodinstance(callee, Tuple{arguments...})
    precompile(GPUCompiler.CompilerJob(instance, kernel.config))
end

function add_kernels(request::Request)
    deserialize = Base.root_module(SERIALIZATION).deserialize
    inferred = 0
    for bytes in deserialize(request.file)
        try
            kernel = Kernel(deserialize(IOBuffer(bytes))...)
            infer(kernel)
            inferred += 1
            request.same_inputs && kernel.code !== nothing && push!(KERNELS, kernel)
        catch exception
            println(stderr, "A kernel of the trace no longer applies: ", typeof(exception))
        end
    end
    println(stderr, "Kernels inferred: $inferred. Those with machine code: $(length(KERNELS)).")
end

"Whether the inferred code that `job` would use is the image's own."
function is_unchanged(@nospecialize(job::GPUCompiler.CompilerJob))::Bool
    entry = GPUCompiler.ci_cache_lookup(GPUCompiler.ci_cache(job), job.source, job.world, job.world)
    return entry !== nothing && Base.object_build_id(entry) !== nothing
end

"""
It is more specific than CUDA.jl's own method. The hook is set by macros such as `@device_code_ptx`.
"""
function CUDA.compile(job::CudaJob)
    for kernel in KERNELS
        (kernel.signature === job.source.specTypes && kernel.config === job.config) || continue
        is_wanted = kernel.options == code_options() && GPUCompiler.compile_hook[] === nothing
        is_wanted && is_unchanged(job) && return kernel.code
    end
    return invoke(CUDA.compile, Tuple{GPUCompiler.CompilerJob}, job)
end

function is_gpu_code(entry::Core.CodeInstance)::Bool
    is_valid = entry.max_world == typemax(UInt) && isdefined(entry, :inferred)
    return is_valid && entry.owner isa GPUCompiler.GPUCompilerCacheToken
end

add_kernels(REQUEST)

"""
Julia keeps a GPU's inferred code of other modules' methods in a cache only if something refers to
it.
"""
const INFERRED = Any[entry for entry in Base.newly_inferred if is_gpu_code(entry)]

"The packages whose methods that code was inferred against."
const PACKAGES = Set{Base.PkgId}(keys(Base.loaded_modules))

"""
Make the inferred code current again. The image process calls this.

Julia does so for the code that it can verify, but its check knows no overlay tables. The rest is
right if the same packages are loaded. From here on Julia drops it as usual, when a method that it
calls changes.
"""
function restore_inferred_code()
    verify_cached_code(INFERRED)
    others = setdiff(keys(Base.loaded_modules), PACKAGES, [Base.PkgId(@__MODULE__)])
    if isempty(others)
        refused = filter(entry -> entry.max_world < typemax(UInt), INFERRED)
        foreach(make_current, refused)
        for entry in filter(!is_cached, refused)
            ccall(:jl_mi_cache_insert, Cvoid, (Any, Any), entry.def, entry)
        end
    else
        println(
            stderr,
            "The kernels are not shipped, since they were inferred without ",
            first(others).name,
        )
    end
    empty!(INFERRED)
end

"Its edges also lead to code that is in no cache, such as a call's with constant arguments."
function make_current(entry::Core.CodeInstance)
    entry.max_world == typemax(UInt) && return
    @atomic entry.min_world = Base.get_world_counter()
    @atomic entry.max_world = typemax(UInt)
    Core.Compiler.store_backedges(entry, entry.edges)
    for edge in entry.edges
        edge isa Core.CodeInstance && make_current(edge)
    end
end

function is_cached(entry::Core.CodeInstance)::Bool
    cached = isdefined(entry.def, :cache) ? entry.def.cache : nothing
    while cached !== nothing && cached !== entry
        cached = isdefined(cached, :next) ? cached.next : nothing
    end
    return cached === entry
end

end
