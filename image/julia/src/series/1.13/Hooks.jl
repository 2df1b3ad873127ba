"""
Makes Julia's image writer, which runs when this process exits, emit the new code and nothing else.

Nothing above these hooks can handle an exception, so they do as little as they can.
"""
module Hooks

using ..Emitting: redirect_emit_native
using ..Layouts: Layout
using ..NewCode: has_queue
using ..Trampolines: redirect
using ..WriterPlan: EXTERNAL_LINKAGE, PLAN, conclude

const REDIRECTED = (:jl_register_fptrs, :jl_create_native, :jl_emit_native)

has_expected_compiler() = has_queue()

const Pointer = Ptr{Cvoid}

"The original is told that no module is new. So it finds no roots, and then calls `jl_emit_native`."
function create_native(
    ::Pointer,
    ::Cint,
    ::Cint,
    world::UInt,
    ::Pointer,
    ::Pointer,
    ::Cint,
    ::Pointer,
    foreign_code::Pointer,
)::Pointer
    original = PLAN.create_native
    no_modules = Any[]
    native = @ccall $original(
        C_NULL::Pointer,
        false::Cint,
        EXTERNAL_LINKAGE::Cint,
        world::UInt,
        C_NULL::Pointer,
        no_modules::Any,
        false::Cint,
        no_modules::Any,
        foreign_code::Pointer,
    )::Pointer
    objects = Ref{Csize_t}(0)
    calls = Ref{Csize_t}(0)
    # `jl_get_llvm_gvs` would count the calls too.
    @ccall jl_get_llvm_gv_inits(native::Pointer, objects::Ref{Csize_t}, C_NULL::Pointer)::Cvoid
    @ccall jl_get_llvm_external_fns(native::Pointer, calls::Ref{Csize_t}, C_NULL::Pointer)::Cvoid
    conclude(objects[], calls[])
    return native
end

function install_hooks(layout::Layout)
    create = @cfunction(
        create_native,
        Pointer,
        (Pointer, Cint, Cint, UInt, Pointer, Pointer, Cint, Pointer, Pointer),
    )
    PLAN.create_native = redirect(layout, :jl_create_native, create)
    redirect_emit_native(layout)
end

end
