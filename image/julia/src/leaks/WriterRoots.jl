"What Julia's image writer compiles although nothing calls it."
module WriterRoots

using Core: CodeInfo, MethodInstance
using ..CompilerInterface: has_dropped_code
using ..Facts: COMPILES_UNCALLED_METHODS
using ..Instances: Compiler, code_instances, inferred, specialise

const COMPILE_ALL = Base.JLOptions().compile_enabled == 2

"Whether the writer compiles this cached instance although nothing calls it."
function is_cached_root(instance::MethodInstance)::Bool
    return any(code_instances(instance)) do entry
        code = inferred(entry)
        (entry.precompile || has_dropped_code(entry)) && return true
        # A byte is the cost of inlining code that was discarded.
        code isa Union{String, CodeInfo, UInt8} || return false
        return COMPILE_ALL || ccall(:jl_ir_inlining_cost, UInt16, (Any,), code) == typemax(UInt16)
    end
end

"The writer tries each way to choose among a signature's unions, if there are no more than these."
const MOST_CHOICES = 8

"The signatures that come from choosing one member of each union that bounds a type variable."
function choose_variables(@nospecialize(signature::Type))::Vector{Type}
    signature isa UnionAll || return Type[signature]
    members = Base.uniontypes(signature.var.ub)
    all(isconcretetype, members) || return Type[]
    chosen = Type[]
    for member in members
        try
            append!(chosen, choose_variables(signature{member}))
        catch exception
            # A type in the signature may have narrower bounds than the variable.
            exception isa TypeError || rethrow()
        end
    end
    return chosen
end

"The concrete signatures that the writer derives from the unions in `signature`."
function concrete_signatures(@nospecialize(signature::Type))::Vector{Type}
    found = Type[]
    for chosen in choose_variables(signature)
        choices = Any[
            type isa Union ? Base.uniontypes(type) : Any[type]
            for type in chosen.parameters
        ]
        prod(length, choices) <= MOST_CHOICES || continue
        append!(found, Type[Tuple{types...} for types in Iterators.product(choices...)])
    end
    return filter!(Base.isdispatchtuple, found)
end

"The instances that the writer compiles for `method` because of its signature alone."
function signature_roots(method::Method)::Vector{MethodInstance}
    (isdefined(method, :source) && (COMPILES_UNCALLED_METHODS || COMPILE_ALL)) ||
        return MethodInstance[]
    startswith(String(method.name), '@') && !COMPILE_ALL && return MethodInstance[]
    if method.sig isa DataType && Compiler.isa_compileable_sig(method.sig, Core.svec(), method)
        return [specialise(method, method.sig)]
    end
    # A call with such a signature may run a more specific method.
    signatures = filter(signature -> runs(method, signature), concrete_signatures(method.sig))
    COMPILE_ALL && push!(signatures, method.sig)
    return MethodInstance[specialise(method, signature) for signature in signatures]
end

function runs(method::Method, @nospecialize(signature::Type))::Bool
    found = Base._which(signature; raise = false)
    return found !== nothing && found.method === method
end

end
