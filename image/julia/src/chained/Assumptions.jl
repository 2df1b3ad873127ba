"""
Compares jlkiln's table with the running Julia, before any time is spent on a chained image.
`Donors` checks the rest against each donor, and `Probe` tries the result.
"""
module Assumptions

using ..Chain: CHAIN
using ..CompilerInterface: specialization
using ..Hooks: REDIRECTED, has_expected_compiler
using ..Layouts: Layout
using ..RawMemory: Address, int_at, symbol
using ..Trampolines: jump_variable

const EXPORTED = (
    :ijl_check_pkgimage_clones,
    :jl_f_opaque_closure_call_addr,
    :jl_fptr_args_addr,
    :jl_fptr_sparam_addr,
    :jl_get_llvm_external_fns,
    :jl_get_llvm_gvs,
    :jl_get_module_binding,
    :jl_get_specialization1,
    :jl_linkage_blobs,
    :jl_typeinf_world,
)

function offset_of(type::DataType, name::Symbol)::Union{Int, Nothing}
    return hasfield(type, name) ? Int(fieldoffset(type, Base.fieldindex(type, name))) : nothing
end

function is_exported(name::Symbol)::Bool
    libraries = (
        cglobal(:jl_libjulia_handle, Ptr{Cvoid}),
        cglobal(:jl_libjulia_internal_handle, Ptr{Cvoid}),
    )
    return any(library -> symbol(unsafe_load(library), name) != C_NULL, libraries)
end

"The size that its library's symbol table gives to the variable at `at`."
function variable_size(at::Address)::Int
    RTLD_DL_SYMENT = 1
    entry = Ref(Address(0))
    ccall(
        :dladdr1,
        Cint,
        (Address, Ptr{Address}, Ptr{Address}, Cint),
        at,
        fill(Address(0), 4),
        entry,
        RTLD_DL_SYMENT,
    )
    # The size is the third word of an ELF symbol.
    return entry[] == C_NULL ? 0 : int_at(entry[] + 16)
end

"Whether Julia finds the instance for a call that has one, and none for a call that has no method."
function finds_instances()::Bool
    world = Base.get_world_counter()
    found = specialization(Tuple{typeof(identity), Int}, world)
    absent = specialization(Tuple{typeof(identity), Int, Int}, world)
    return found !== nothing && found.def.name === :identity && absent === nothing
end

"The first way in which this Julia differs from `layout`, or `nothing`."
function broken_assumption(layout::Layout)::Union{String, Nothing}
    offsets = Any[
        (Core.CodeInstance, :invoke, layout.code_instance.invoke),
        (Core.CodeInstance, :specptr, layout.code_instance.specptr),
        (Core.Binding, :value, layout.binding_value),
    ]
    if layout.incremental_option !== nothing
        push!(offsets, (Base.JLOptions, :incremental, layout.incremental_option))
    end
    for (type, name, expected) in offsets
        offset_of(type, name) === expected ||
            return "`$type` does not have `$name` at offset $expected"
    end
    for name in REDIRECTED
        jump_variable(layout, name) === nothing && return "`$name` cannot be redirected"
    end
    for name in EXPORTED
        is_exported(name) || return "`$name` is not exported"
    end
    if variable_size(cglobal(:jl_small_typeof, UInt8)) != layout.image.small_types_size
        return "`jl_small_typeof` has another size"
    end
    has_expected_compiler() || return "its compiler has another interface"
    finds_instances() || return "`jl_get_specialization1` answers in another way"
    isdefined(Base, CHAIN) && return "its own sysimage is a chained one"
    return nothing
end

end
