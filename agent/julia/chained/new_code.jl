# Chooses the code that a chained image compiles, and scans exactly that for leaks.
#
# Julia's writer would take every method with a concrete signature, which is slow and brings in all of
# a package's device code. A chained image takes only what is known to be called.

is_current(entry::CodeInstance, world::UInt)::Bool = entry.min_world <= world <= entry.max_world

"Whether `instance` needs no new code: a donor has it, or it only returns a constant."
function is_provided(donors::Donors, instance::MethodInstance)::Bool
    world = Base.get_world_counter()
    for entry in cache_entries(instance)
        is_current(entry, world) && (entry in donors.borrowed || returns_constant(entry)) && return true
    end
    return false
end

"The instance that a call with the argument types `signature` runs, or `nothing`."
function instance_for(@nospecialize(signature::Type))::Union{MethodInstance,Nothing}
    world = Base.get_world_counter()
    @static if VERSION >= v"1.12-"
        found = ccall(:jl_get_specialization1, Address, (Any, UInt, Cint), signature, world, 0)
    else
        found = ccall(:jl_get_specialization1, Address, (Any, UInt, Ref{UInt}, Ref{UInt}, Cint),
            signature, world, 0, typemax(UInt), 0)
    end
    return found == C_NULL ? nothing : unsafe_pointer_to_objref(found)
end

function instances_for(signatures::Vector{Type})::Vector{MethodInstance}
    instances = MethodInstance[]
    for signature in signatures
        instance = instance_for(signature)
        instance === nothing || push!(instances, instance)
    end
    return instances
end

"Whether a package wanted code for `instance` and did not get it, because it has no cache or one without code."
function awaits_code(instance::MethodInstance, heaps_without_code::Vector{Pair{Address,Address}})::Bool
    for entry in cache_entries(instance)
        entry.invoke == C_NULL && is_for_host(entry) || continue
        entry.precompile && return true
        for (start, stop) in heaps_without_code
            start <= address_of(entry) < stop && is_cached_root(instance) && return true
        end
    end
    return false
end

"""
Julia's own modules whose invalidated code is huge, and seldom runs. The compiler itself runs in an older world.
Unless the workload needs such code, it is compiled when it is called, as it would be on stock Julia.
"""
const SELDOM_RUN = (:Compiler, :IRShow, :Pkg, :Precompilation, :__precompile_script)

function is_seldom_run(scan::Scan, instance::MethodInstance)::Bool
    mod = instance.def.module
    nameof(mod) in SELDOM_RUN || nameof(Base.moduleroot(mod)) in SELDOM_RUN || return false
    return is_stock(scan, instance.def) && !mentions_package(scan, instance.specTypes)
end

"The instances that had code in a donor until a package invalidated it. Start-up and printing are often among them."
function invalidated(donors::Donors)::Vector{MethodInstance}
    world = Base.get_world_counter()
    found = MethodInstance[]
    for entries in donors.code_instances, entry in entries
        entry isa CodeInstance && entry.def isa MethodInstance && entry.def.def isa Method || continue
        # Julia's image also holds code for the older world in which its compiler runs.
        is_for_compiler = entries === first(donors.code_instances) && entry.max_world < START_WORLD
        is_current(entry, world) || is_for_compiler || push!(found, entry.def)
    end
    return found
end

"What the new code starts from. A root is a method instance, or the signature of an exported function."
function choose_roots(scan::Scan, donors::Donors, traced::Vector{MethodInstance}, layout::Table)::Vector{Any}
    bare_heaps = heaps_without_code(layout)
    likely = invalidated(donors)
    certain = copy(traced)
    exported = Any[]
    for method in all_methods()
        isdefined(method, :ccallable) && push!(exported, method.ccallable)
        if (method.name === :__init__ || isdefined(method, :ccallable)) && Base.isdispatchtuple(method.sig)
            append!(certain, instances_for(Type[method.sig]))
        end
        for instance in Base.specializations(method)
            awaits_code(instance, bare_heaps) && push!(likely, instance)
        end
    end
    roots = exported
    seen = IdSet{MethodInstance}()
    for instance in MethodInstance[certain; filter(instance -> !is_seldom_run(scan, instance), likely)]
        (instance in seen || is_provided(donors, instance)) && continue
        push!(seen, instance)
        push!(roots, instance)
    end
    return roots
end

@static if VERSION >= v"1.12-"
    "A queue for Julia's own search for callees, which stops at the code that a donor has."
    function compilation_queue(donors::Donors)::Compiler.CompilationQueue
        queue = Compiler.CompilationQueue(; interp = Compiler.NativeInterpreter(Base.get_world_counter()))
        for entry in donors.borrowed
            push!(queue.inspected, entry)
        end
        return queue
    end

    "Infer `roots` and all that they call. Gives each `CodeInstance` with its code, and each exported function."
    function infer_new_code!(
        scan::Scan, donors::Donors, roots::Vector{Any}, traced::Vector{MethodInstance},
    )::Vector{Any}
        queue = compilation_queue(donors)
        append!(queue.tocompile, roots)
        code = Any[]
        in_compiler_world(Core.kwcall, (; invokelatest_queue = queue), Compiler.compile!, code, queue)
        for (index, item) in enumerate(code)
            item isa CodeInstance && item.def isa MethodInstance || continue
            body = get!(Body, scan.bodies, item.def)
            read_code!(body, scan, item.def, code[index+1])
        end
        drop_seldom_run!(scan, roots, traced)
        return code
    end

    "Add the bodies of `pending`, and of all that they call, to `reached`. A callee counts only if `is_wanted`."
    function reach!(reached::IdDict, scan::Scan, pending::Vector{Any}, is_wanted::Function)::Nothing
        while !isempty(pending)
            instance = pop!(pending)
            haskey(scan.bodies, instance) && !haskey(reached, instance) || continue
            reached[instance] = scan.bodies[instance]
            for callee in scan.bodies[instance].callees
                is_wanted(callee) && push!(pending, callee)
            end
        end
        return nothing
    end

    "Forget the seldom run code that the workload does not reach. A call to it becomes a dynamic call."
    function drop_seldom_run!(scan::Scan, roots::Vector{Any}, traced::Vector{MethodInstance})::Nothing
        # Finalisers and callbacks are neither roots nor callees.
        uncalled = copy(scan.bodies)
        for body in values(scan.bodies), callee in body.callees
            delete!(uncalled, callee)
        end
        reached = IdDict{MethodInstance,Body}()
        reach!(reached, scan, Vector{Any}(traced), Returns(true))
        reach!(reached, scan, append!(copy(roots), keys(uncalled)), callee -> !is_seldom_run(scan, callee))
        merge!(empty!(scan.bodies), reached)
        return nothing
    end

    "The part of `code` that was scanned and has no leak."
    function clean_part(code::Vector{Any}, scan::Scan, tainted::IdDict)::Vector{Any}
        kept = Any[]
        is_kept = true
        for item in code
            # The code of a `CodeInstance` follows it.
            if !(item isa CodeInfo)
                is_kept = !(item isa CodeInstance) || (haskey(scan.bodies, item.def) && !haskey(tainted, item.def))
            end
            is_kept && push!(kept, item)
        end
        return kept
    end
else
    "Before 1.12 the writer finds the callees itself, so it is given the roots alone."
    function infer_new_code!(scan::Scan, donors::Donors, roots::Vector{Any}, ::Vector{MethodInstance})::Vector{Any}
        instances = MethodInstance[root for root in roots if root isa MethodInstance]
        follow!(scan, instances, instance -> is_provided(donors, instance))
        return roots
    end

    clean_part(roots::Vector{Any}, ::Scan, tainted::IdDict)::Vector{Any} = filter(root -> !haskey(tainted, root), roots)
end
