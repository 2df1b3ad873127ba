"""
Chooses the code that a chained image starts compiling from.

Julia's writer would take every method with a concrete signature, which is slow and brings in all of
a package's device code. A chained image takes only what is known to be called.
"""
module Roots

using Base: IdSet
using Core: CodeInstance, MethodInstance
using ..CompilerInterface: specialization
using ..Donors: Loan
using ..Instances: all_methods, cache_entries, is_for_host, returns_constant
using ..Layouts: Layout
using ..Libraries: heaps_without_code
using ..RawMemory: Address, address_of
using ..Scans: Scan, is_stock, mentions_package
using ..SeldomRun: is_seldom_run_module
using ..WriterProcess: START_WORLD
using ..WriterRoots: is_cached_root

is_current(entry::CodeInstance, world::UInt)::Bool = entry.min_world <= world <= entry.max_world

"Whether `instance` needs no new code: a donor has it, or it only returns a constant."
function is_provided(loan::Loan, instance::MethodInstance)::Bool
    world = Base.get_world_counter()
    for entry in cache_entries(instance)
        is_current(entry, world) &&
            (entry in loan.borrowed || returns_constant(entry)) &&
            return true
    end
    return false
end

function instances_for(signatures::Vector{Type})::Vector{MethodInstance}
    instances = MethodInstance[]
    for signature in signatures
        instance = specialization(signature, Base.get_world_counter())
        instance === nothing || push!(instances, instance)
    end
    return instances
end

"""
Whether a package wanted code for `instance` and did not get it, because it has no cache or one
without code.
"""
function awaits_code(
    instance::MethodInstance,
    heaps_without_code::Vector{Pair{Address, Address}},
)::Bool
    for entry in cache_entries(instance)
        (entry.invoke == C_NULL && is_for_host(entry)) || continue
        entry.precompile && return true
        for (start, stop) in heaps_without_code
            start <= address_of(entry) < stop && is_cached_root(instance) && return true
        end
    end
    return false
end

function is_seldom_run(scan::Scan, instance::MethodInstance)::Bool
    is_seldom_run_module(instance.def.module) || return false
    return is_stock(scan, instance.def) && !mentions_package(scan, instance.specTypes)
end

"""
The instances that had code in a donor until a package invalidated it. Start-up and printing are
often among them.
"""
function invalidated(loan::Loan)::Vector{MethodInstance}
    world = Base.get_world_counter()
    found = MethodInstance[]
    for entries in loan.code_instances, entry in entries
        (entry isa CodeInstance && entry.def isa MethodInstance && entry.def.def isa Method) ||
            continue
        # Julia's image also holds code for the older world in which its compiler runs.
        is_for_compiler = entries === first(loan.code_instances) && entry.max_world < START_WORLD
        is_current(entry, world) || is_for_compiler || push!(found, entry.def)
    end
    return found
end

"""
What the new code starts from. A root is a method instance, or the signature of an exported
function.
"""
function choose_roots(
    scan::Scan,
    loan::Loan,
    traced::Vector{MethodInstance},
    layout::Layout,
)::Vector{Any}
    bare_heaps = heaps_without_code(layout)
    likely = invalidated(loan)
    certain = copy(traced)
    exported = Any[]
    for method in all_methods()
        isdefined(method, :ccallable) && push!(exported, method.ccallable)
        if (method.name === :__init__ || isdefined(method, :ccallable)) &&
                Base.isdispatchtuple(method.sig)
            append!(certain, instances_for(Type[method.sig]))
        end
        for instance in Base.specializations(method)
            awaits_code(instance, bare_heaps) && push!(likely, instance)
        end
    end
    roots = exported
    seen = IdSet{MethodInstance}()
    for instance in MethodInstance[
            certain
            filter(instance -> !is_seldom_run(scan, instance), likely)
        ]
        (instance in seen || is_provided(loan, instance)) && continue
        push!(seen, instance)
        push!(roots, instance)
    end
    return roots
end

end
