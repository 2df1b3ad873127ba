"""
Reading an array's elements with builtins alone, which need no code compiled for each type of array.
"""
module ArrayAccess

is_storage(@nospecialize(value::Any))::Bool = value isa Array
element_count(@nospecialize(storage::Any))::Int = Core.Intrinsics.arraylen(storage)
function has_element(@nospecialize(storage::Any), index::Int)::Bool
    return ccall(:jl_array_isassigned, Cint, (Any, Csize_t), storage, index - 1) != 0
end
element(@nospecialize(storage::Any), index::Int) = Core.arrayref(true, storage, index)
element_type(@nospecialize(storage::Any)) = typeof(storage).parameters[1]

end
