"""
Makes Julia's image writer, which runs when this process exits, emit the new code and nothing else.

Nothing above these hooks can handle an exception, so they do as little as they can.
"""
module Hooks

using ..Layouts: Layout
using ..Trampolines: redirect
using ..WriterPlan: EXTERNAL_LINKAGE, PLAN, conclude

const REDIRECTED = (:jl_register_fptrs, :jl_create_native)

has_expected_compiler() = true

function create_native(
    ::Ptr{Cvoid},
    ::Ptr{Cvoid},
    ::Ptr{Cvoid},
    policy::Cint,
    imaging::Cint,
    ::Cint,
    world::UInt,
)::Ptr{Cvoid}
    native = ccall(
        PLAN.create_native,
        Ptr{Cvoid},
        (Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint, Cint, UInt),
        PLAN.new_code,
        C_NULL,
        C_NULL,
        policy,
        imaging,
        EXTERNAL_LINKAGE,
        world,
    )
    # Each is an empty list that begins with its count.
    objects = zeros(Csize_t, 32)
    calls = zeros(Csize_t, 32)
    @ccall jl_get_llvm_gvs(native::Ptr{Cvoid}, objects::Ptr{Csize_t})::Cvoid
    @ccall jl_get_llvm_external_fns(native::Ptr{Cvoid}, calls::Ptr{Csize_t})::Cvoid
    conclude(objects[1], calls[1])
    return native
end

function install_hooks(layout::Layout)
    create = @cfunction(
        create_native,
        Ptr{Cvoid},
        (Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint, Cint, UInt),
    )
    PLAN.create_native = redirect(layout, :jl_create_native, create)
end

end
