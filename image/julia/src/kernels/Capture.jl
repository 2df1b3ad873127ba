"Writes down the kernels that a workload has launched, for `JlkilnKernels` to read."
module Capture

using ..CudaInternals: GPU_COMPILER, SERIALIZATION, code_options, cuda_module

"Whether `type` names something that the workload defined, which no image has."
function mentions_main(@nospecialize(type::Any))::Bool
    type isa UnionAll && return mentions_main(type.body)
    type isa Union && return mentions_main(type.a) || mentions_main(type.b)
    type isa Core.TypeofVararg && return isdefined(type, :T) && mentions_main(type.T)
    type isa DataType || return mentions_main(typeof(type))
    return Base.moduleroot(type.name.module) === Main || any(mentions_main, type.parameters)
end

"The ranges of addresses that this process has."
function mapped_addresses()::Vector{UnitRange{UInt64}}
    # Elsewhere, anything that may be an address counts as one.
    Sys.islinux() || return [UInt64(0):UInt64(2)^47]
    bounds = (
        parse.(UInt64, split(first(split(line)), '-'); base = 16)
        for line in eachline("/proc/self/maps")
    )
    return [start:stop for (start, stop) in bounds]
end

"Code that compares a `Symbol`, for one, holds its address. That is right for this process alone."
function holds_address(ptx::String)::Bool
    mapped = mapped_addresses()
    for digits in eachmatch(r"\b(?:0x[0-9A-Fa-f]{9,}|[0-9]{10,})\b", ptx)
        number = something(tryparse(UInt64, digits.match), UInt64(0))
        number > typemax(UInt32) && any(range -> number in range, mapped) && return true
    end
    return false
end

"The kernel's machine code, or `nothing` if it would not be right in another process."
function portable_code(cuda::Module, entry::Core.CodeInstance, config::Any, packages_world::UInt)
    # It depends on a method that came after the packages.
    entry.min_world > packages_world && return nothing
    compiler = Base.root_module(GPU_COMPILER)
    job = compiler.CompilerJob(entry.def, config)
    ptx, _ = compiler.JuliaContext(_ -> compiler.compile(:asm, job))
    return holds_address(ptx) ? nothing : cuda.compile(job)
end

"Each kernel is serialised by itself, since a later build may no longer have all of their types."
function capture_kernels(file::String, packages_world::UInt)
    cuda = cuda_module()
    cuda === nothing && return
    serialize = Base.root_module(SERIALIZATION).serialize
    launched = unique(
        key
        for cache in values(cuda._compiler_caches)
        for key in keys(cache)
        if key[1] isa Core.CodeInstance
    )
    kernels = Vector{UInt8}[]
    for (entry, config) in launched
        signature = entry.def.specTypes
        (mentions_main(signature) || entry.max_world < typemax(UInt)) && continue
        bytes = IOBuffer()
        serialize(
            bytes,
            (signature, config, code_options(), portable_code(cuda, entry, config, packages_world)),
        )
        push!(kernels, take!(bytes))
    end
    println(
        stderr,
        "Kernels launched: $(length(launched)). Those that are all of packages: $(length(kernels)).",
    )
    isempty(kernels) || serialize(file, sort!(kernels))
end

end
