"""
GPUCompiler's inferred code in an image. Julia drops such code when a method that it depends on
changes, so while it stands, the machine code that came from it is right too.
"""
module InferredCode

using ..Cuda: CompilerConfig, CompilerJob, method_instance, shared_owner
using ..Facts: verify_cached_code

"Each entry that Julia has cached for `instance`."
function cached_entries(instance::Core.MethodInstance)::Vector{Core.CodeInstance}
    entries = Core.CodeInstance[]
    entry = isdefined(instance, :cache) ? instance.cache : nothing
    while entry !== nothing
        push!(entries, entry)
        entry = isdefined(entry, :next) ? entry.next : nothing
    end
    return entries
end

function is_gpu_code(entry::Core.CodeInstance)::Bool
    is_valid = entry.max_world == typemax(UInt) && isdefined(entry, :inferred)
    return is_valid && entry.owner in (shared_owner(false), shared_owner(true))
end

function infer(@nospecialize(signature::Type), config::CompilerConfig)::Core.CodeInstance
    instance = method_instance(signature)
    precompile(CompilerJob(instance, config))
    owner = shared_owner(config.always_inline)
    return first(filter(
        entry -> is_gpu_code(entry) && entry.owner === owner,
        cached_entries(instance),
    ))
end

"Whether a call in `world` would reach the method of `entry`, and all that it calls is unchanged."
function is_current(entry::Core.CodeInstance, world::UInt)::Bool
    entry.min_world <= world <= entry.max_world || return false
    instance = entry.def::Core.MethodInstance
    method = ccall(:jl_gf_invoke_lookup, Any, (Any, Any, UInt), instance.specTypes, nothing, world)
    return method === instance.def
end

"""
Make `entries` current again, after they were loaded from a cache.

Julia does so for the code that it can verify, but its check knows no overlay tables. The rest is
right only if the same packages are loaded as when it was inferred.
"""
function restore(entries::Vector{Any}, has_same_packages::Bool)
    verify_cached_code(entries)
    has_same_packages || return
    refused = filter(entry -> entry.max_world < typemax(UInt), entries)
    foreach(make_current, refused)
    for entry in refused
        any(cached -> cached === entry, cached_entries(entry.def)) && continue
        ccall(:jl_mi_cache_insert, Cvoid, (Any, Any), entry.def, entry)
    end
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

end
