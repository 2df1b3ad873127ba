"Finds all the code that a chained image compiles, and scans exactly that for leaks."
module NewCode

using Core: CodeInfo, CodeInstance, MethodInstance
using ..Donors: Loan
using ..Instances: Compiler, in_compiler_world
using ..Roots: is_seldom_run
using ..Scans: Body, Scan, Tainted, read_code!

"Whether the compiler has the interface that this module uses."
function has_queue()::Bool
    (isdefined(Compiler, :CompilationQueue) && isdefined(Compiler, :compile!)) || return false
    signature = Tuple{Vector{Any}, Compiler.CompilationQueue}
    return hasmethod(Compiler.compile!, signature, (:invokelatest_queue,))
end

"A queue for Julia's own search for callees, which stops at the code that a donor has."
function compilation_queue(loan::Loan)::Compiler.CompilationQueue
    interp = Compiler.NativeInterpreter(Base.get_world_counter())
    queue = Compiler.CompilationQueue(; interp)
    for entry in loan.borrowed
        push!(queue.inspected, entry)
    end
    return queue
end

"""
Infer `roots` and all that they call. Gives each `CodeInstance` with its code, and each exported
function.
"""
function infer_new_code!(
    scan::Scan,
    loan::Loan,
    roots::Vector{Any},
    traced::Vector{MethodInstance},
)::Vector{Any}
    queue = compilation_queue(loan)
    append!(queue.tocompile, roots)
    code = Any[]
    in_compiler_world(Core.kwcall, (; invokelatest_queue = queue), Compiler.compile!, code, queue)
    for (index, item) in enumerate(code)
        (item isa CodeInstance && item.def isa MethodInstance) || continue
        body = get!(Body, scan.bodies, item.def)
        read_code!(body, scan, item.def, code[index + 1])
    end
    drop_seldom_run!(scan, roots, traced)
    return code
end

"""
Add the bodies of `pending`, and of all that they call, to `reached`. A callee counts only if
`is_wanted`.
"""
function reach!(reached::IdDict, scan::Scan, pending::Vector{Any}, is_wanted::Function)
    while !isempty(pending)
        instance = pop!(pending)
        (haskey(scan.bodies, instance) && !haskey(reached, instance)) || continue
        reached[instance] = scan.bodies[instance]
        for callee in scan.bodies[instance].callees
            is_wanted(callee) && push!(pending, callee)
        end
    end
end

"Forget the seldom run code that the workload does not reach. A call to it becomes a dynamic call."
function drop_seldom_run!(scan::Scan, roots::Vector{Any}, traced::Vector{MethodInstance})
    # Finalisers and callbacks are neither roots nor callees.
    uncalled = copy(scan.bodies)
    for body in values(scan.bodies), callee in body.callees
        delete!(uncalled, callee)
    end
    reached = IdDict{MethodInstance, Body}()
    reach!(reached, scan, Vector{Any}(traced), Returns(true))
    reach!(
        reached,
        scan,
        append!(copy(roots), keys(uncalled)),
        callee -> !is_seldom_run(scan, callee),
    )
    merge!(empty!(scan.bodies), reached)
end

"The part of `code` that was scanned and has no leak."
function clean_part(code::Vector{Any}, scan::Scan, tainted::Tainted)::Vector{Any}
    kept = Any[]
    is_kept = true
    for item in code
        # The code of a `CodeInstance` follows it.
        if !(item isa CodeInfo)
            is_kept = !(item isa CodeInstance) ||
                (haskey(scan.bodies, item.def) && !haskey(tainted, item.def))
        end
        is_kept && push!(kept, item)
    end
    return kept
end

end
