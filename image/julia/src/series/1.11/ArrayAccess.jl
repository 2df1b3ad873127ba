"""
Reading an array's elements with builtins alone, which need no code compiled for each type of array.
"""
module ArrayAccess

is_storage(@nospecialize(value::Any))::Bool = value isa Memory
element_count(@nospecialize(storage::Any))::Int = getfield(storage, :length)
place(@nospecialize(storage::Any), index::Int) = Core.memoryrefnew(
    Core.memoryrefnew(storage),
    index,
    true,
)
has_element(@nospecialize(storage::Any), index::Int)::Bool = Core.memoryref_isassigned(
    place(storage, index),
    :not_atomic,
    true,
)
element(@nospecialize(storage::Any), index::Int) = Core.memoryrefget(
    place(storage, index),
    :not_atomic,
    true,
)
element_type(@nospecialize(storage::Any)) = typeof(storage).parameters[2]

end
