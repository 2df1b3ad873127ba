"Julia's methods, their instances, and the code that is cached for those."
module Instances

using Base: IdSet
using Core: CodeInstance, MethodInstance
using ..Jlkiln: Jlkiln

const Compiler = Core.Compiler

"Julia's own modules and jlkiln's. The packages are those that were loaded from under `root`."
function stock_modules(root::String)::IdSet{Module}
    stock = IdSet{Module}()
    for (id, mod) in Base.loaded_modules
        origin = get(Base.pkgorigins, id, nothing)
        path = origin === nothing ? nothing : origin.path
        (path === nothing || !startswith(path, root)) && push!(stock, mod)
    end
    return push!(stock, Core, Base, Compiler, Main, Base.moduleroot(Jlkiln))
end

"Before 1.12, each function's type has a method table of its own."
function collect_tables!(tables::IdSet{Core.MethodTable}, mod::Module)
    for name in names(mod; all = true)
        (Base.isdeprecated(mod, name) || !isdefined(mod, name)) && continue
        value = Base.unwrap_unionall(getglobal(mod, name))
        if value isa Module &&
                value !== mod &&
                parentmodule(value) === mod &&
                nameof(value) === name
            collect_tables!(tables, value)
        elseif value isa DataType && isdefined(value.name, :mt)
            push!(tables, value.name.mt)
        end
    end
end

"""
Every method in an ordinary method table. Those in an overlay table are never compiled for the host.
"""
function all_methods()::Vector{Method}
    tables, found = IdSet{Core.MethodTable}(), Method[]
    @static if isdefined(Core, :methodtable)
        push!(tables, Core.methodtable)
    else
        foreach(
            mod -> collect_tables!(tables, mod),
            Module[Core, Base, Main, Jlkiln, values(Base.loaded_modules)...],
        )
    end
    for table in tables
        Base.visit(method::Method -> push!(found, method), table)
    end
    return found
end

function cache_entries(instance::MethodInstance)::Vector{CodeInstance}
    found = CodeInstance[]
    isdefined(instance, :cache) && push!(found, instance.cache)
    while !isempty(found) && isdefined(found[end], :next)
        push!(found, found[end].next)
    end
    return found
end

"An entry that has an owner belongs to another compiler, such as a GPU's."
is_for_host(entry::CodeInstance)::Bool = !hasfield(CodeInstance, :owner) || entry.owner === nothing

function code_instances(instance::MethodInstance)::Vector{CodeInstance}
    return filter!(is_for_host, cache_entries(instance))
end

inferred(entry::CodeInstance) = isdefined(entry, :inferred) ? entry.inferred : nothing

"Whether the stock image already has native code for it, which shows that it compiles."
function has_native_code(instance::MethodInstance)::Bool
    return any(entry -> entry.specptr != C_NULL, code_instances(instance))
end

function returns_constant(entry::CodeInstance)::Bool
    return entry.invoke == unsafe_load(cglobal(:jl_fptr_const_return_addr, Ptr{Cvoid}))
end

"The instance that Julia's C code has returned. Some series say that there is none with null."
function instance_at(address::Ptr{Cvoid})::Union{MethodInstance, Nothing}
    return address == C_NULL ? nothing : unsafe_pointer_to_objref(address)
end

function specialise(method::Method, @nospecialize(signature::Type))::MethodInstance
    _, parameters = ccall(
        :jl_type_intersection_with_env,
        Any,
        (Any, Any),
        signature,
        method.sig,
    )::Core.SimpleVector
    return Compiler.specialize_method(method, signature, parameters)
end

"""
Run the compiler in the world that it was compiled in. In a later one, packages may have invalidated
it.
"""
function in_compiler_world(f::Function, args::Any...)
    return Base.invoke_in_world(unsafe_load(cglobal(:jl_typeinf_world, UInt)), f, args...)
end

"Set a field to undefined, which Julia has no function for."
function unset!(object::Union{Method, MethodInstance, CodeInstance}, field::Symbol)
    offset = fieldoffset(typeof(object), Base.fieldindex(typeof(object), field))
    GC.@preserve object unsafe_store!(Ptr{Ptr{Cvoid}}(pointer_from_objref(object) + offset), C_NULL)
end

end
