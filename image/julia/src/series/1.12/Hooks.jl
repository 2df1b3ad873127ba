"""
Makes Julia's image writer, which runs when this process exits, emit the new code and nothing else.

Nothing above these hooks can handle an exception, so they do as little as they can.
"""
module Hooks

using Core: MethodInstance
using ..CompilerInterface: specialization
using ..Emitting: redirect_emit_native
using ..Instances: Compiler
using ..RawMemory: Address, address_of
using ..Layouts: Layout
using ..NewCode: has_queue
using ..Trampolines: redirect
using ..WriterPlan: EXTERNAL_LINKAGE, PLAN, conclude

const REDIRECTED = (:jl_register_fptrs, :jl_create_native, :jl_emit_native)

function has_expected_compiler()::Bool
    signature = Tuple{Core.MethodInstance, UInt, UInt8, UInt8}
    return has_queue() && hasmethod(Compiler.typeinf_ext_toplevel, signature)
end

function set_compiler(@nospecialize(entry::Function), world::UInt)
    unsafe_store!(cglobal(:jl_typeinf_func, Address), address_of(entry))
    unsafe_store!(cglobal(:jl_typeinf_world, UInt), world)
end

"""
Stands in for the compiler while the writer infers every concrete method. Code that must run gets
through.
"""
function decline_hints(instance::MethodInstance, world::UInt, source_mode::UInt8, trim::UInt8)
    source_mode == Compiler.SOURCE_MODE_NOT_REQUIRED && return nothing
    infer = Compiler.typeinf_ext_toplevel
    return Core.invoke_in_world(PLAN.compiler_world, infer, instance, world, source_mode, trim)
end

"The original infers its roots, of which it gets none, and then calls `jl_emit_native`."
function create_native(::Ptr{Cvoid}, ::Ptr{Cvoid}, ::Cint, ::Cint, world::UInt)::Ptr{Cvoid}
    set_compiler(Compiler.typeinf_ext_toplevel, PLAN.compiler_world)
    native = ccall(
        PLAN.create_native,
        Ptr{Cvoid},
        (Any, Ptr{Cvoid}, Cint, Cint, UInt),
        Any[],
        C_NULL,
        0,
        EXTERNAL_LINKAGE,
        world,
    )
    objects = Ref{Csize_t}(0)
    calls = Ref{Csize_t}(0)
    @ccall jl_get_llvm_gvs(native::Ptr{Cvoid}, objects::Ref{Csize_t}, C_NULL::Ptr{Cvoid})::Cvoid
    @ccall jl_get_llvm_external_fns(
        native::Ptr{Cvoid},
        calls::Ref{Csize_t},
        C_NULL::Ptr{Cvoid},
    )::Cvoid
    conclude(objects[], calls[])
    return native
end

function install_hooks(layout::Layout)
    create = @cfunction(create_native, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint, UInt))
    PLAN.create_native = redirect(layout, :jl_create_native, create)
    redirect_emit_native(layout)
    PLAN.compiler_world = unsafe_load(cglobal(:jl_typeinf_world, UInt))
    # The compiler cannot be compiled on demand, so its stand-in is called once first.
    any_instance = specialization(Tuple{typeof(identity), Int}, Base.get_world_counter())
    invokelatest(decline_hints, any_instance, UInt(0), Compiler.SOURCE_MODE_NOT_REQUIRED, 0x00)
    return set_compiler(decline_hints, Base.get_world_counter())
end

end
