"Sending the calls of a function of libjulia elsewhere."
module Trampolines

using ..Layouts: Layout
using ..RawMemory: Address, int32_at, symbol

function starts_with(at::Address, bytes::Vector{Int})::Bool
    return all(i -> unsafe_load(at, i) == bytes[i], eachindex(bytes))
end

"""
The variable through which libjulia's function `name` jumps to its code, or `nothing` if there is
none.
"""
function jump_variable(layout::Layout, name::Symbol)::Union{Ptr{Ptr{Cvoid}}, Nothing}
    (; prefix, load) = layout.trampoline
    code = symbol(unsafe_load(cglobal(:jl_libjulia_handle, Ptr{Cvoid})), name)
    code == C_NULL && return nothing
    starts_with(code, prefix) && (code += length(prefix))
    starts_with(code, load) || return nothing
    offset = code + length(load)
    return offset + sizeof(Int32) + int32_at(offset)
end

"Send every call of libjulia's function `name` to `replacement`. Returns the original code."
function redirect(layout::Layout, name::Symbol, replacement::Ptr{Cvoid})::Ptr{Cvoid}
    variable = jump_variable(layout, name)
    original = unsafe_load(variable)
    unsafe_store!(variable, replacement)
    return original
end

end
