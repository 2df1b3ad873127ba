"The calls into Julia's compiler that a scan needs."
module CompilerInterface

using Core: CodeInfo, CodeInstance, MethodInstance
using ..Instances: Compiler, in_compiler_world, instance_at

"Infer and optimise `instance`."
function infer_code(instance::MethodInstance, world::UInt)::Union{CodeInfo, Nothing}
    interpreter = Compiler.NativeInterpreter(world)
    arguments = (instance.def, instance.specTypes, instance.sparam_vals)
    return first(in_compiler_world(Compiler.typeinf_code, interpreter, arguments..., true))
end

"""
The inlined calls behind statement `index`, outermost first. Each has a `method`, a `file` and a
`line`.
"""
function inlined_frames(::MethodInstance, code::CodeInfo, index::Int)
    frames = Any[]
    at = code.codelocs[index]
    while at != 0
        pushfirst!(frames, code.linetable[at])
        at = frames[1].inlined_at
    end
    return frames
end

"The instance that a call with the argument types `signature` runs, or `nothing`."
function specialization(@nospecialize(signature::Type), world::UInt)
    found = @ccall jl_get_specialization1(
        signature::Any,
        world::UInt,
        0::Ref{UInt},
        typemax(UInt)::Ref{UInt},
        false::Cint,
    )::Ptr{Cvoid}
    return instance_at(found)
end

"Whether the code of `entry` was too large to inline, and was dropped to save room."
has_dropped_code(::CodeInstance) = false

end
