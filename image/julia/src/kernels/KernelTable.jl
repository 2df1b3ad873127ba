"""
The file of compiled kernels. It holds named tuples, since the process that reads it has no module
of this one's.
"""
module KernelTable

using ..CompileKernels: Request
using ..Cuda: CUDA, CompilerConfig, CompilerJob, GPUCompiler, Serialization
using ..Cuda: code_options, default_config, method_instance, retarget
using ..MachineCode: compile_portably, ignore_stored_runtime

"A compute capability, and CUDA.jl's configuration for it."
const Target = Pair{String, CompilerConfig}

function log_failure(subject::String, exception::Any)
    exception isa InterruptException && throw(exception)
    println(stderr, subject, ": ", first(split(sprint(showerror, exception), '\n')))
end

function targets_of(capabilities::Vector{String})::Vector{Target}
    targets = Target[]
    for capability in capabilities
        try
            push!(targets, capability => default_config(VersionNumber(capability)))
        catch exception
            log_failure("No kernel is compiled for compute capability $capability", exception)
        end
    end
    return targets
end

"The functions that GPUCompiler links into any kernel that needs them, such as to throw."
function runtime_sources()::Vector{Type}
    signatures = Type[]
    for method in values(GPUCompiler.Runtime.methods)
        method.def isa Symbol && !isdefined(CUDA, method.def) && continue
        callee = method.def isa Symbol ? getglobal(CUDA, method.def) : method.def
        push!(signatures, Base.signature_type(callee, method.types))
    end
    return sort!(signatures; by = string)
end

"""
Compile one kernel as it was launched, and for each of `targets`. It throws if the first fails.

A kernel may use instructions that another GPU lacks, so the other failures are only logged.
"""
function compile_kernel(bytes::Vector{UInt8}, targets::Vector{Target}, can_set_symbols::Bool)
    signature, launched_config = Serialization.deserialize(IOBuffer(bytes))
    instance = method_instance(signature)
    function variant(config::CompilerConfig)::NamedTuple
        compiled, watch = compile_portably(CompilerJob(instance, config), can_set_symbols)
        return (; config, compiled, watch.symbols, watch.sources)
    end
    # The copy has the shared owner.
    variants = NamedTuple[variant(CompilerConfig(launched_config))]
    capabilities = String[]
    for (capability, default) in targets
        config = retarget(launched_config, default)
        try
            any(known -> known.config === config, variants) || push!(variants, variant(config))
            push!(capabilities, capability)
        catch exception
            log_failure("$(instance.def.name) is left out for $capability", exception)
        end
    end
    return (; signature, variants, capabilities)
end

"This process's share of the kernels in `file`."
function own_share(request::Request, file::Union{String, Nothing})::Vector{Vector{UInt8}}
    file === nothing && return []
    return Serialization.deserialize(file)[request.share:request.shares:end]
end

function compile_all(share::Vector{Vector{UInt8}}, targets::Vector{Target}, can_set_symbols::Bool)
    kernels = NamedTuple[]
    for bytes in share
        try
            push!(kernels, compile_kernel(bytes, targets, can_set_symbols))
        catch exception
            log_failure("A kernel is not shipped", exception)
        end
    end
    return kernels
end

function write_table(request::Request, can_set_symbols::Bool)
    ignore_stored_runtime()
    targets = targets_of(request.capabilities)
    table = (;
        options = code_options(),
        runtime = runtime_sources(),
        launched = compile_all(own_share(request, request.launched), targets, can_set_symbols),
        common = compile_all(own_share(request, request.common), targets, can_set_symbols),
    )
    Serialization.serialize(request.output, table)
end

end
