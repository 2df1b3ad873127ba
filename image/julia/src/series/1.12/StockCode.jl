"""
Spares a deep scan the bitcode of Julia's own code, which is nearly all of an image and holds no
leak.

The writer still chooses and infers all the rest, so the deep scan stays a check on the quick one.
This must be loaded before any package.
"""
module StockCode

using Core: CodeInstance, MethodInstance
using ..Instances: all_methods, code_instances

"The compiler, and the world that it runs in."
const INFER = Core.Compiler.typeinf_ext_toplevel
const COMPILER_WORLD = unsafe_load(cglobal(:jl_typeinf_world, UInt))

is_valid(entry::CodeInstance)::Bool = entry.max_world == typemax(UInt)

function valid_code()::IdDict{Any, CodeInstance}
    found = IdDict{Any, CodeInstance}()
    for method in all_methods(), instance in Base.specializations(method)
        for entry in code_instances(instance)
            is_valid(entry) && (found[instance] = entry)
        end
    end
    return found
end

const STOCK = valid_code()

"Whether `root` had code before any package was loaded, and no package has invalidated it."
is_untouched(@nospecialize(root::Any))::Bool = haskey(STOCK, root) && is_valid(STOCK[root])

"Stands in for the compiler when the writer hands over its roots."
function infer(roots::Vector{Any}, worlds::Vector{UInt}, trim::UInt8)
    code = Core.invoke_in_world(
        COMPILER_WORLD,
        INFER,
        filter(!is_untouched, roots),
        worlds,
        trim,
    )::Vector{Any}
    # The callees of the other roots are mostly untouched too. Each `CodeInstance` is followed by
    # its code.
    unwanted = findall(item -> item isa CodeInstance && is_untouched(item.def), code)
    return deleteat!(code, sort!([unwanted; unwanted .+ 1]))
end

function infer(instance::MethodInstance, world::UInt, source_mode::UInt8, trim::UInt8)
    return Core.invoke_in_world(COMPILER_WORLD, INFER, instance, world, source_mode, trim)
end

"""
Keep untouched code from the writer. A Julia that calls its compiler in another way writes all of
it.
"""
function leave_out()
    signatures = ((Vector{Any}, Vector{UInt}, UInt8), (MethodInstance, UInt, UInt8, UInt8))
    all(signature -> hasmethod(INFER, signature), signatures) || return
    # The compiler cannot be compiled on demand.
    foreach(signature -> precompile(infer, signature), signatures)
    return ccall(:jl_set_typeinf_func, Cvoid, (Any,), infer)
end

end
