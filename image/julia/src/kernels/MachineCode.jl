"""
Compiles a kernel with CUDA.jl, and watches GPUCompiler meanwhile. The methods that this adds to
GPUCompiler get into no image.
"""
module MachineCode

using ..Addresses: LLVM, holds_address, move_symbols_to_variables!
using ..CanonicalIr: canonical
using ..Cuda: CUDA, CompilerJob, CudaJob, GPUCompiler

"What was seen of one compilation."
Base.@kwdef mutable struct Watch
    moves_symbols::Bool
    symbols::Vector{Pair{String, Symbol}} = []
    "The kernel's own signature, and those of the kernels that it launches."
    sources::Vector{Type} = []
    holds_address::Bool = false
    "Whether another compiler, such as Enzyme's, may have added code."
    has_foreign_code::Bool = false
end

const WATCH = Ref(Watch(; moves_symbols = false))

is_foreign(job::Any)::Bool = job isa CompilerJob && !(job isa CudaJob)

"GPUCompiler 1 gives a symbol's address to the code as it is emitted, and 2 before it is optimised."
function move_symbols_if_wanted!(code::LLVM.Module)
    WATCH[].moves_symbols && union!(WATCH[].symbols, move_symbols_to_variables!(code))
end

function GPUCompiler.compile_method_instance(job::CudaJob)
    push!(WATCH[].sources, job.source.specTypes)
    result = invoke(GPUCompiler.compile_method_instance, Tuple{CompilerJob}, job)
    move_symbols_if_wanted!(first(result))
    if haskey(LLVM.functions(first(result)), "deferred_codegen")
        WATCH[].has_foreign_code |= any(is_foreign, values(GPUCompiler.deferred_codegen_jobs))
    end
    return result
end

function GPUCompiler.optimize!(job::CudaJob, code::LLVM.Module; options...)
    move_symbols_if_wanted!(code)
    return invoke(GPUCompiler.optimize!, Tuple{CompilerJob, LLVM.Module}, job, code; options...)
end

const FileType = LLVM.API.LLVMCodeGenFileType

function GPUCompiler.emit_asm(job::CudaJob, code::LLVM.Module, format::FileType)
    # This drops what is unused. CUDA.jl later reads in `code` which libraries to link.
    GPUCompiler.prepare_execution!(job, code)
    canonical_code = parse(LLVM.Module, canonical(string(code)))
    signature = Tuple{CompilerJob, LLVM.Module, FileType}
    result = invoke(GPUCompiler.emit_asm, signature, job, canonical_code, format)
    WATCH[].holds_address |= holds_address(first(result))
    return result
end

"""
GPUCompiler 1 keeps its run-time library in the depot, where the workload or an earlier build may have
left one. Have this process compile its own, so that what it writes follows from its inputs alone.
"""
function ignore_stored_runtime()
    isdefined(GPUCompiler, :compile_cache) && setglobal!(GPUCompiler, :compile_cache, mktempdir())
end

"Returns what CUDA.jl's `compile` gives, and what was seen."
function compile(job::CudaJob; moves_symbols::Bool = false)::Tuple{NamedTuple, Watch}
    WATCH[] = Watch(; moves_symbols)
    compiled = invokelatest(CUDA.compile, job)
    return compiled, WATCH[]
end

"""
Whether `value` means the same once it was serialised. A CUDA.jl that relocates kernels itself
returns the objects whose addresses they need, and a copy of a mutable one is another object.
"""
function survives_copying(@nospecialize(value::Any))::Bool
    value isa Union{Symbol, Type, String, Module, Vector{UInt8}} && return true
    value isa Array && return all(survives_copying, value)
    value isa AbstractDict && return all(survives_copying, collect(value))
    ismutable(value) && parentmodule(typeof(value)) !== GPUCompiler && return false
    return all(index -> survives_copying(getfield(value, index)), 1:nfields(value))
end

"As `compile`, but throws unless the code would be right in another process."
function compile_portably(job::CudaJob, can_set_symbols::Bool)::Tuple{NamedTuple, Watch}
    compiled, watch = compile(job)
    if watch.holds_address && can_set_symbols
        compiled, watch = compile(job; moves_symbols = true)
    end
    (watch.holds_address || !survives_copying(compiled)) && error("it holds an address")
    watch.has_foreign_code && error("another compiler adds code to it")
    return compiled, watch
end

end
