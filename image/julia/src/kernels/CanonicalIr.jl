"""
A kernel's LLVM IR in a form that is the same in every process.

Julia and GPUCompiler leave functions and variables in an order that follows their addresses, and
number them by how much the process has compiled before. Both would show in the machine code.
"""
module CanonicalIr

"A variable, a function's declaration or a function's definition, as LLVM prints them."
const ENTITY = r"^(?:@.*|declare .*|define (?:(?!\}).*\n)*+\})\n"m

"The name of an entity. A string matches too, so that an `@` in it is not taken for one."
const NAME_OR_STRING = r"@(?:\"[^\"\n]*\"|[-\w$.]+)|\"[^\"\n]*\""

"The counter in the name that a debugger shows for a function."
const DEBUG_COUNTER = r"linkageName: \"(?:julia|japi[13])_[^\"\n]*\K_\d+(?=\")"

"An entity's own name, and then the names of those that it uses."
function names_in(entity::String)::Vector{String}
    tokens = (String(token.match) for token in eachmatch(NAME_OR_STRING, entity))
    return [token for token in tokens if startswith(token, '@')]
end

"""
Whether nothing outside the module uses the name of `entity`. GPUCompiler also exports a function
that it has compiled late, such as the one that seeds `rand`, but only kernels are looked up.
"""
function is_local(entity::String)::Bool
    is_internal = occursin(r"^(?:define|@\S+ =) (?:private|internal) ", entity)
    return is_internal || occursin(r"^define (?![^@]*ptx_kernel)[^@]*@julia_", entity)
end

"The names of `entities`, as a walk meets them. It starts from those that have no counter."
function in_order_of_use(entities::Dict{String, String})::Vector{String}
    order = String[]
    unseen = Set(keys(entities))
    function visit(name::String)
        name in unseen || return
        delete!(unseen, name)
        push!(order, name)
        foreach(visit, names_in(entities[name]))
    end
    foreach(visit, sort!(collect(unseen); by = name -> (is_local(entities[name]), name)))
    return order
end

"A function keeps the words of its name, for profilers."
function local_name(name::String, entity::String, place::Int)::String
    startswith(entity, '@') && return "@jlkiln_variable_$place"
    return string('@', replace(name, r"(?:_\d+)+\"?$" => "", r"\W" => ""), '_', place)
end

"`ir` with its entities in the order of their use. The local ones are numbered in that order."
function canonical(ir::String)::String
    texts = (String(entity.match) for entity in eachmatch(ENTITY, ir))
    entities = Dict(first(names_in(text)) => text for text in texts)
    order = in_order_of_use(entities)
    new_names = Dict{String, String}()
    for (place, name) in enumerate(order)
        is_local(entities[name]) && (new_names[name] = local_name(name, entities[name], place))
    end
    sorted = replace(ir, ENTITY => "") * join(entities[name] for name in order)
    renamed = replace(sorted, NAME_OR_STRING => token -> get(new_names, token, token))
    return replace(renamed, DEBUG_COUNTER => "")
end

end
