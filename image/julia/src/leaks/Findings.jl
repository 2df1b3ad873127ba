"Puts the leaks of a scan into words."
module Findings

using Core: MethodInstance
using ..Scans: Scan, Tainted, is_stock

struct Finding
    cause::String
    symbol::String
    method::String
    package::String
    file::String
    line::Int
    "The inlined calls that led to the leak."
    trail::String
    "What makes the writer compile `method`, unless that is `method` itself."
    caller::Union{String, Nothing}
    by_signature::Bool
end

"`Module.name(::Type, ...)`."
function describe(instance::MethodInstance)::String
    method = instance.def::Method
    types = Base.unwrap_unionall(instance.specTypes).parameters
    arguments = join(String["::" * first(string(types[i]), 80) for i in 2:length(types)], ", ")
    return "$(join(fullname(method.module), '.')).$(method.name)($arguments)"
end

function method_names(tainted::Tainted)::Vector{String}
    return sort!(unique!(String[describe(instance) for instance in keys(tainted)]))
end

"The outermost caller, which is what makes the writer compile `instance`."
function pulled_in_by(tainted::Tainted, instance::MethodInstance)::MethodInstance
    seen = MethodInstance[instance]
    while true
        callers = filter(caller -> !any(earlier -> earlier === caller, seen), tainted[seen[end]])
        isempty(callers) && return seen[end]
        push!(seen, argmin(describe, callers))
    end
end

function findings(scan::Scan, tainted::Tainted)::Vector{Finding}
    found = Dict{Tuple{Method, String}, Finding}()
    for instance in sort!(collect(keys(tainted)); by = describe), (leak, trail) in scan.bodies[
            instance,
        ].leaks
        caller = pulled_in_by(tainted, instance)
        # Where device code was inlined into one of Julia's own methods, its caller is the one to
        # name.
        blamed = is_stock(scan, instance.def) && !is_stock(scan, caller.def) ? caller : instance
        method = blamed.def::Method
        get!(found, (method, leak.symbol)) do
            package = String(nameof(Base.moduleroot(method.module)))
            named_caller = caller === blamed ? nothing : describe(caller)
            by_signature = caller.def in scan.roots
            file = String(method.file)
            Finding(
                leak.cause,
                leak.symbol,
                describe(blamed),
                package,
                file,
                method.line,
                trail,
                named_caller,
                by_signature,
            )
        end
    end
    return sort!(
        collect(values(found));
        by = finding -> (finding.file, finding.line, finding.symbol),
    )
end

end
