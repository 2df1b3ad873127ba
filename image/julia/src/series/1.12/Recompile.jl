"""
What `JlkilnRecompiled` does while it precompiles. It loads some packages, and compiles again the code
that they have invalidated, in Julia and in one another. The image process compiles whatever this misses.
"""
module Recompile

using Base: IdSet
using Core: CodeInstance, MethodInstance
using ..SeldomRun: is_seldom_run_module

"Julia gives an entry of a package's cache no later world than this if it was never valid here."
const NO_WORLD = 1

function host_entries(instance::MethodInstance)::Vector{CodeInstance}
    entries = CodeInstance[]
    entry = isdefined(instance, :cache) ? instance.cache : nothing
    while entry isa CodeInstance
        entry.owner === nothing && entry.def === instance && push!(entries, entry)
        entry = isdefined(entry, :next) ? entry.next : nothing
    end
    return entries
end

"The entries that `instance` has lost since the world `start`. There are none if it has a valid one too."
function lost_entries(instance::MethodInstance, start::UInt)::Vector{CodeInstance}
    entries = host_entries(instance)
    any(entry -> entry.max_world == typemax(UInt), entries) && return CodeInstance[]
    return filter!(entry -> entry.max_world >= start || entry.max_world <= NO_WORLD, entries)
end

"Pkg's prompt calls most of Pkg, in ways that its lost entries do not show."
leads_to_seldom_run(mod::Module)::Bool = is_seldom_run_module(mod) || nameof(mod) === :REPLExt

"""
The instances of `lost` that seldom run, and their callers. A cache would take in all that those call. The image
process can leave that out, so they are left to it.
"""
function reaching_seldom_run(lost::Vector{CodeInstance})::IdSet{MethodInstance}
    callers = IdDict{MethodInstance, Vector{MethodInstance}}()
    for entry in lost, edge in entry.edges
        callee = edge isa CodeInstance ? edge.def : edge
        callee isa MethodInstance && push!(get!(Vector{MethodInstance}, callers, callee), entry.def)
    end
    pending = MethodInstance[
        entry.def
        for entry in lost
        if leads_to_seldom_run(entry.def.def.module)
    ]
    reached = IdSet{MethodInstance}()
    while !isempty(pending)
        instance = pop!(pending)
        instance in reached && continue
        push!(reached, instance)
        append!(pending, get(Vector{MethodInstance}, callers, instance))
    end
    return reached
end

function recompile(packages::Vector{Base.PkgId})
    start = Base.get_world_counter()
    foreach(Base.require, packages)
    lost = CodeInstance[]
    Base.visit(Core.methodtable) do method::Method
        for instance in Base.specializations(method)
            append!(lost, lost_entries(instance, start))
        end
    end
    left_out = reaching_seldom_run(lost)
    for entry in lost
        had_code = entry.specptr != C_NULL
        had_code && !(entry.def in left_out) && precompile(entry.def)
    end
end

end
