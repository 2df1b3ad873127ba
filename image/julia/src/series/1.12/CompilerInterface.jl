"The calls into Julia's compiler that a scan needs."
module CompilerInterface

using Core: CodeInfo, CodeInstance, MethodInstance
using ..Instances: Compiler, in_compiler_world, instance_at, returns_constant

"Infer and optimise `instance`."
function infer_code(instance::MethodInstance, world::UInt)::Union{CodeInfo, Nothing}
    return in_compiler_world(
        Compiler.typeinf_code,
        Compiler.NativeInterpreter(world),
        instance,
        true,
    )
end

"""
The inlined calls behind statement `index`, outermost first. Each has a `method`, a `file` and a
`line`.
"""
function inlined_frames(instance::MethodInstance, code::CodeInfo, index::Int)
    return Base.IRShow.buildLineInfoNode(code.debuginfo, instance, index)
end

"The instance that a call with the argument types `signature` runs, or `nothing`."
function specialization(@nospecialize(signature::Type), world::UInt)
    found = @ccall jl_get_specialization1(signature::Any, world::UInt, false::Cint)::Ptr{Cvoid}
    return instance_at(found)
end

"Whether the code of `entry` was too large to inline, and was dropped to save room."
function has_dropped_code(entry::CodeInstance)
    return isdefined(entry, :inferred) && entry.inferred === nothing && !returns_constant(entry)
end

end
