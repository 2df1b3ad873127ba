# Reading Julia's private structures. Every offset comes from jlkiln's table for this series, which is
# `embedded/layout` and arrives in the request.

const Address = Ptr{UInt8}
const Table = Dict{String,Any}

pointer_at(at::Address)::Address = unsafe_load(Ptr{Address}(at))
int_at(at::Address)::Int = unsafe_load(Ptr{Int}(at))
int32_at(at::Address, index::Int = 0)::Int = unsafe_load(Ptr{Int32}(at), index + 1)
address_of(@nospecialize(object::Any))::Address = ccall(:jl_value_ptr, Address, (Any,), object)

"The pointer in the field `name` of the structure at `at`, which `table` describes."
field(at::Address, table::Table, name::String)::Address = pointer_at(at + table[name]::Int)

"The address of `name` in `library`, or null."
symbol(library::Ptr{Cvoid}, name::Symbol)::Address = ccall(:dlsym, Address, (Ptr{Cvoid}, Cstring), library, name)

starts_with(at::Address, bytes::Vector)::Bool = all(i -> unsafe_load(at, i) == bytes[i], eachindex(bytes))

"The variable through which libjulia's function `name` jumps to its code, or `nothing` if there is none."
function jump_variable(layout::Table, name::Symbol)::Union{Ptr{Ptr{Cvoid}},Nothing}
    prefix = layout["trampoline"]["prefix"]
    load = layout["trampoline"]["load"]
    code = symbol(unsafe_load(cglobal(:jl_libjulia_handle, Ptr{Cvoid})), name)
    code == C_NULL && return nothing
    starts_with(code, prefix) && (code += length(prefix))
    starts_with(code, load) || return nothing
    offset = code + length(load)
    return offset + sizeof(Int32) + int32_at(offset)
end

"Send every call of libjulia's function `name` to `replacement`. Returns the original code."
function redirect(layout::Table, name::Symbol, replacement::Ptr{Cvoid})::Ptr{Cvoid}
    variable = jump_variable(layout, name)
    original = unsafe_load(variable)
    unsafe_store!(variable, replacement)
    return original
end
