"""
Prepares the methods' files for `runtime/source_files.jl`, which makes them name the installed
sources.
"""
module SourceFiles

import ..JlkilnRuntime as Runtime
using ..Instances: all_methods

function prepare_source_files()
    note_source_files()
    restore_stdlib_files()
end

"Tell the runtime which symbols name the packages' files."
function note_source_files()
    pending = Runtime.Node[ccall(:jl_get_root_symbol, Runtime.Node, ())]
    root = Runtime.SETTINGS.build_root
    while !isempty(pending)
        node = pop!(pending)
        node == C_NULL && continue
        push!(pending, Runtime.child(node, Runtime.LEFT))
        push!(pending, Runtime.child(node, Runtime.RIGHT))
        symbol = unsafe_pointer_to_objref(node)::Symbol
        is_under(symbol, root) && push!(Runtime.SETTINGS.source_files, symbol)
    end
end

"""
A standard library that was precompiled here names this machine's Julia. Julia corrects only the
folder of its own build.
"""
function restore_stdlib_files()
    here = Sys.STDLIB::String
    for method in all_methods()
        is_under(method.file, here) || continue
        rest = String(method.file)[sizeof(here) + 1:end]
        setfield!(method, :file, Symbol(Sys.BUILD_STDLIB_PATH * rest))
    end
end

function is_under(file::Symbol, folder::String)::Bool
    return Runtime.has_prefix(Base.unsafe_convert(Ptr{UInt8}, file), folder)
end

end
