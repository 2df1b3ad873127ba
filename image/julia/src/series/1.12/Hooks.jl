"""
Makes Julia's image writer, which runs when this process exits, emit the new code and nothing else.

Nothing above these hooks can handle an exception, so they do as little as they can.
"""
module Hooks

using Core: MethodInstance
using ..CompilerInterface: specialization
using ..Instances: Compiler
using ..RawMemory: Address, address_of
using ..Layouts: Layout
using ..Trampolines: redirect
using ..WriterPlan: EXTERNAL_LINKAGE, PLAN, conclude

const REDIRECTED = (:jl_register_fptrs, :jl_create_native, :jl_emit_native)

function has_expected_compiler()::Bool
    (isdefined(Compiler, :CompilationQueue) && isdefined(Compiler, :compile!)) || return false
    return hasmethod(
        Compiler.compile!,
        Tuple{Vector{Any}, Compiler.CompilationQueue},
        (:invokelatest_queue,),
    ) &&
        hasmethod(Compiler.typeinf_ext_toplevel, Tuple{Core.MethodInstance, UInt, UInt8, UInt8})
end

function set_compiler(@nospecialize(entry::Function), world::UInt)
    unsafe_store!(cglobal(:jl_typeinf_func, Address), address_of(entry))
    unsafe_store!(cglobal(:jl_typeinf_world, UInt), world)
end

"Stands in for the compiler while the writer infers every concrete method. Code that must run gets through."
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
    count = Ref{Csize_t}(0)
    ccall(:jl_get_llvm_gvs, Cvoid, (Ptr{Cvoid}, Ref{Csize_t}, Ptr{Cvoid}), native, count, C_NULL)
    conclude(count[])
    return native
end

function emit_native(::Ptr{Cvoid}, into::Ptr{Cvoid}, parameters::Ptr{Cvoid}, ::Cint)::Ptr{Cvoid}
    return ccall(
        PLAN.emit_native,
        Ptr{Cvoid},
        (Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint),
        PLAN.new_code,
        into,
        parameters,
        EXTERNAL_LINKAGE,
    )
end

function install_hooks(layout::Layout)
    create = @cfunction(create_native, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint, UInt))
    emit = @cfunction(emit_native, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid}, Cint))
    PLAN.create_native = redirect(layout, :jl_create_native, create)
    PLAN.emit_native = redirect(layout, :jl_emit_native, emit)
    PLAN.compiler_world = unsafe_load(cglobal(:jl_typeinf_world, UInt))
    # The compiler cannot be compiled on demand, so its stand-in is called once first.
    any_instance = unsafe_pointer_to_objref(specialization(
        Tuple{typeof(identity), Int},
        Base.get_world_counter(),
    ))
    invokelatest(decline_hints, any_instance, UInt(0), Compiler.SOURCE_MODE_NOT_REQUIRED, 0x00)
    return set_compiler(decline_hints, Base.get_world_counter())
end

end
