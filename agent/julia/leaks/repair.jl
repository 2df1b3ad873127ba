# From a scan to findings, and the repair: keep each leak, and all that reaches it, from the writer.

"For each instance that leaks or calls one that does, those that call it."
function tainted_callers(scan::Scan)::IdDict{MethodInstance,Vector{MethodInstance}}
    callers = IdDict{MethodInstance,Vector{MethodInstance}}()
    for (instance, body) in scan.bodies, callee in body.callees
        push!(get!(Vector{MethodInstance}, callers, callee), instance)
    end
    tainted = IdDict{MethodInstance,Vector{MethodInstance}}()
    pending = MethodInstance[instance for (instance, body) in scan.bodies if !isempty(body.leaks)]
    while !isempty(pending)
        instance = pop!(pending)
        haskey(tainted, instance) && continue
        tainted[instance] = get(Vector{MethodInstance}, callers, instance)
        append!(pending, tainted[instance])
    end
    return tainted
end

"`Module.name(::Type, ...)`."
function describe(instance::MethodInstance)::String
    method = instance.def::Method
    types = Base.unwrap_unionall(instance.specTypes).parameters
    arguments = join(String["::" * first(string(types[i]), 80) for i in 2:length(types)], ", ")
    return "$(join(fullname(method.module), '.')).$(method.name)($arguments)"
end

method_names(tainted::IdDict)::Vector{String} = sort!(unique!(String[describe(instance) for instance in keys(tainted)]))

"The outermost caller, which is what makes the writer compile `instance`."
function pulled_in_by(tainted::IdDict{MethodInstance,Vector{MethodInstance}}, instance::MethodInstance)::MethodInstance
    seen = MethodInstance[instance]
    while true
        callers = filter(caller -> !any(earlier -> earlier === caller, seen), tainted[seen[end]])
        isempty(callers) && return seen[end]
        push!(seen, argmin(describe, callers))
    end
end

function findings(scan::Scan, tainted::IdDict{MethodInstance,Vector{MethodInstance}})::Vector{Dict{String,Any}}
    found = Dict{Tuple{Method,String},Dict{String,Any}}()
    for instance in sort!(collect(keys(tainted)); by = describe), (leak, trail) in scan.bodies[instance].leaks
        caller = pulled_in_by(tainted, instance)
        # Where device code was inlined into one of Julia's own methods, its caller is the one to name.
        blamed = is_stock(scan, instance.def) && !is_stock(scan, caller.def) ? caller : instance
        method = blamed.def::Method
        get!(found, (method, leak.symbol)) do
            Dict{String,Any}(
                "cause" => leak.cause, "symbol" => leak.symbol, "method" => describe(blamed),
                "package" => String(nameof(Base.moduleroot(method.module))),
                "file" => String(method.file), "line" => Int(method.line), "trail" => trail,
                "caller" => caller === blamed ? nothing : describe(caller), "by_signature" => caller.def in scan.roots,
            )
        end
    end
    return sort!(collect(values(found)); by = f -> (f["file"]::String, f["line"]::Int, f["symbol"]::String))
end

"Set a field to undefined, which Julia has no function for."
function unset!(object::Union{Method,MethodInstance,CodeInstance}, field::Symbol)::Nothing
    offset = fieldoffset(typeof(object), Base.fieldindex(typeof(object), field))
    GC.@preserve object unsafe_store!(Ptr{Ptr{Cvoid}}(pointer_from_objref(object) + offset), C_NULL)
    return nothing
end

"Make the writer see no reason to compile `instance`, and no code of it to inline."
function forget_inference!(instance::MethodInstance)::Nothing
    entries = code_instances(instance)
    for entry in entries
        unset!(entry, :inferred)
        setfield!(entry, :precompile, false, :monotonic)
    end
    # With no entry at all, it is inferred afresh at run time. Entries that a GPU compiler owns must stay.
    length(entries) == length(cache_entries(instance)) && unset!(instance, :cache)
    return nothing
end

"""
Keep the tainted instances out of the native code of a whole image.

A cached instance only needs forgetting. A method that the writer takes by its signature also gives its
source to the runtime, which hands it back at start-up, so that a GPU compiler can still infer it.
"""
function repair!(scan::Scan, tainted::IdDict{MethodInstance,Vector{MethodInstance}})::Nothing
    for instance in keys(tainted)
        method = instance.def::Method
        forget_inference!(instance)
        if method in scan.roots && isdefined(method, :source)
            push!(Runtime.HELD, method => method.source)
            unset!(method, :source)
        end
    end
    return nothing
end
