"""
Has Julia specialise some of Base's methods on all of their arguments.

To save compiling, Julia makes one instance of a method serve all the functions that it only passes
on, and all long lists of arguments. Such an instance is called dynamically, which a trimmed image
cannot do.
"""
module Specialising

Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

using ..Instances: cache_entries

"The functions of each module. A series need not have them all."
const FUNCTIONS = (
    Base => (:sprint, :print, :println, :print_to_string),
    Base => (:throw_boundserror, :_throw_boundserror_indices, :throw_eachindex_mismatch_indices),
    Base => (:mapreduce, :_mapreduce, :_mapreduce_dim, :mapreduce_first),
    Base => (:mapreduce_empty, :mapreduce_empty_iter),
    Base => (:_cat, :_cat_t, :__cat, :__cat_offset!, :cat_size_shape, :_cat_size_shape),
    Base.Sort => (:issorted, :searchsorted, :searchsortedfirst, :searchsortedlast),
)

"A method has a bit for each of its first arguments, which says that it calls that argument."
const CALLS_EVERY_ARGUMENT = Int32(0xff)
const MOST_VARARGS = 0x10

"The methods of `f` that Base defines, with those that take its keywords and that hold its body."
function all_parts(@nospecialize(f::Function))::Vector{Method}
    parts = collect(Method, methods(f))
    for method in methods(f)
        body = isempty(Base.kwarg_decl(method)) ? nothing : Base.bodyfunction(method)
        body === nothing || append!(parts, methods(body))
    end
    append!(parts, methods(Core.kwcall, Tuple{NamedTuple, typeof(f), Vararg{Any}}))
    return filter!(method -> method.module === parentmodule(f), parts)
end

"A definition must follow this, so that a new world begins."
function specialise_fully(method::Method)
    setfield!(method, :called, CALLS_EVERY_ARGUMENT)
    method.isva && setfield!(method, :max_varargs, MOST_VARARGS)
    # What was inferred before has the dynamic calls in it, and so have its callers.
    last_world = Base.get_world_counter()
    for instance in Base.specializations(method), entry in cache_entries(instance)
        @ccall jl_invalidate_code_instance(entry::Any, last_world::UInt)::Cvoid
    end
end

function methods_to_specialise()::Vector{Method}
    parts = Method[]
    for (mod, names) in FUNCTIONS, name in names
        isdefined(mod, name) && append!(parts, all_parts(getglobal(mod, name)))
    end
    return parts
end

end
