"Reading Julia's private structures."
module RawMemory

const Address = Ptr{UInt8}

pointer_at(at::Address)::Address = unsafe_load(Ptr{Address}(at))
int_at(at::Address)::Int = unsafe_load(Ptr{Int}(at))
int32_at(at::Address, index::Int = 0)::Int = unsafe_load(Ptr{Int32}(at), index + 1)
address_of(@nospecialize(object::Any))::Address = ccall(:jl_value_ptr, Address, (Any,), object)

"The address of `name` in `library`, or null."
function symbol(library::Ptr{Cvoid}, name::Symbol)::Address
    return ccall(:dlsym, Address, (Ptr{Cvoid}, Cstring), library, name)
end

"The file that holds `at` and the address that it is loaded at, or `nothing`."
function file_at(at::Address)::Union{Tuple{String, Address}, Nothing}
    found = fill(Address(0), 4)
    ccall(:dladdr, Cint, (Address, Ptr{Address}), at, found) == 0 && return nothing
    return unsafe_string(found[1]), found[2]
end

end
