"""
Reading an array's elements with builtins alone, which need no code compiled for each type of array.
"""
module ArrayAccess

is_storage(@nospecialize(value::Any))::Bool = value isa Memory
element_count(@nospecialize(storage::Any))::Int = getfield(storage, :length)
function place(@nospecialize(storage::Any), index::Int)
    return Core.memoryrefnew(Core.memoryrefnew(storage), index, true)
end
function has_element(@nospecialize(storage::Any), index::Int)::Bool
    return Core.memoryref_isassigned(place(storage, index), :not_atomic, true)
end
function element(@nospecialize(storage::Any), index::Int)
    return Core.memoryrefget(place(storage, index), :not_atomic, true)
end
element_type(@nospecialize(storage::Any)) = typeof(storage).parameters[2]

end
