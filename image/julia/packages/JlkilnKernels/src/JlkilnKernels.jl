"""
Brings compiled kernels into an image.

It infers them while it precompiles, so its cache holds their inferred code. While that code stands,
CUDA.jl gets a kernel's machine code from here, and compiles nothing.
"""
module JlkilnKernels

include("../../../src/Jlkiln.jl")
foreach(Jlkiln.load, (:CudaPackages, :Kernels))

const REQUEST = Jlkiln.Protocol.read_request(Jlkiln.Kernels.Request, ENV["JLKILN_REQUEST"])
foreach(Base.require, REQUEST.packages)

const Cache = Jlkiln.load(Jlkiln.CudaPackages.cache_module())
Cache.share_inferred_code()
Jlkiln.load(:InferredCode)

using .Jlkiln.Cuda: CUDA, CompilerConfig, CompilerJob, CudaJob, GPUCompiler, Serialization
using .Jlkiln.Cuda: code_options, method_instance
using .Jlkiln.InferredCode: infer, is_current, is_gpu_code, restore

"A kernel's machine code for one kind of GPU."
struct Variant
    config::CompilerConfig
    "What CUDA.jl's `compile` gave."
    compiled::NamedTuple
end

struct Kernel
    instance::Core.MethodInstance
    "The inferred code of all that was compiled into it."
    sources::Vector{Core.CodeInstance}
    variants::Vector{Variant}
    options::NTuple{5, Int}
    capabilities::Vector{String}
    is_from_workload::Bool
end

const KERNELS = Kernel[]

"Machine code that needs the addresses of symbols, and the variables that take them."
const SYMBOLS = Pair{Vector{UInt8}, Vector{Pair{String, Symbol}}}[]

function add_kernel(kernel::NamedTuple, table::NamedTuple, is_from_workload::Bool)
    config = first(kernel.variants).config
    signatures = unique([table.runtime; (variant.sources for variant in kernel.variants)...])
    sources = Core.CodeInstance[infer(signature, config) for signature in signatures]
    variants = Variant[]
    for variant in kernel.variants
        push!(variants, Variant(variant.config, variant.compiled))
        isempty(variant.symbols) || push!(SYMBOLS, variant.compiled.image => variant.symbols)
    end
    instance = method_instance(kernel.signature)
    push!(
        KERNELS,
        Kernel(instance, sources, variants, table.options, kernel.capabilities, is_from_workload),
    )
end

function is_usable(kernel::Kernel, world::UInt)::Bool
    return kernel.options == code_options() &&
        all(entry -> is_current(entry, world), kernel.sources)
end

function shipped_code(job::CudaJob)::Union{NamedTuple, Nothing}
    for kernel in KERNELS
        kernel.instance === job.source || continue
        index = findfirst(variant -> variant.config === job.config, kernel.variants)
        index !== nothing && is_usable(kernel, job.world) && return kernel.variants[index].compiled
    end
    return nothing
end

"It is more specific than CUDA.jl's own method. Macros such as `@device_code_ptx` set the hook."
function CUDA.compile(job::CudaJob)
    compiled = GPUCompiler.compile_hook[] === nothing ? shipped_code(job) : nothing
    return @something compiled invoke(CUDA.compile, Tuple{CompilerJob}, job)
end

function set_symbols(kernel::CUDA.CuFunction, image::Vector{UInt8})
    for (known, symbols) in SYMBOLS
        known === image || continue
        for (name, symbol) in symbols
            variable = CUDA.CuGlobal{Ptr{Cvoid}}(kernel.mod, name)
            variable[] = ccall(:jl_value_ptr, Ptr{Cvoid}, (Any,), symbol)
        end
    end
end

for table in map(Serialization.deserialize, REQUEST.tables)
    foreach(kernel -> add_kernel(kernel, table, true), table.launched)
    foreach(kernel -> add_kernel(kernel, table, false), table.common)
end

if !isempty(SYMBOLS)
    Cache.intercept_loading(set_symbols)
end

# The self-test: CUDA.jl's own way to a kernel must lead to the table.
for kernel in first(KERNELS, 1), variant in kernel.variants
    image = Cache.look_up(CompilerJob(kernel.instance, variant.config))
    image === variant.compiled.image || error("this CUDA.jl does not use a shipped kernel")
end

"Julia keeps a GPU's inferred code of other modules' methods in a cache only if something refers to it."
const INFERRED = Any[entry for entry in Base.newly_inferred if is_gpu_code(entry)]

"The packages whose methods that code was inferred against."
const PACKAGES = Set{Base.PkgId}(keys(Base.loaded_modules))

"The image process calls this, once it has loaded every package."
function restore_inferred_code()
    others = setdiff(keys(Base.loaded_modules), PACKAGES, [Base.PkgId(@__MODULE__)])
    isempty(others) || println(stderr, "The kernels were inferred without ", first(others).name)
    restore(INFERRED, isempty(others))
    empty!(INFERRED)
end

"How many of the workload's kernels the image has, and the capabilities that all of them are for."
function shipped_kernels()::NamedTuple
    world = Base.get_world_counter()
    shipped = filter(kernel -> kernel.is_from_workload && is_usable(kernel, world), KERNELS)
    each = [kernel.capabilities for kernel in shipped]
    return (; shipped = length(shipped), capabilities = isempty(each) ?
        String[] :
        reduce(intersect, each))
end

end
