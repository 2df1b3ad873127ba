"""
Replacements for the methods of Base and of the standard libraries that cannot be trimmed.

Each replacement does what the original does, as far as a program with no compiler and no loader
needs it.
"""
module TrimPatches

Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

"The functions that only serve loading code, the REPL or the profiler."
const NEEDLESS = (
    Base => (:reinit_stdio, :init_active_project, :start_profile_listener),
    Base.JuliaSyntax => (:enable_in_core!,),
    Base.Sys => (:__init_build,),
    Base => (:disable_library_threading,),
)

"The standard libraries whose `__init__` only serves the REPL."
const INTERACTIVE = ("JuliaSyntaxHighlighting", "Markdown", "Pkg", "StyledStrings")

"""
The code of a file in `patches`, with its macros expanded. Once a patch has invalidated the code that reads files and expands macros, that would take seconds.
"""
function read_patch(mod::Module, name::String)::Pair{Module, Any}
    file = joinpath(@__DIR__, "patches", name)
    code = Meta.parseall(read(file, String); filename = file)
    return mod => Expr(:toplevel, Any[macroexpand(mod, statement) for statement in code.args]...)
end

"Each patch, with the module to evaluate it in."
function all_patches()::Vector{Pair{Module, Any}}
    patches = Pair{Module, Any}[]
    for (id, mod) in Base.loaded_modules
        if id.name in INTERACTIVE
            # Julia leaves out a function that does nothing, and would then look for it in vain.
            push!(patches, Pair{Module, Any}(mod, :(__init__() = Base.donotdelete(0))))
        elseif id.name == "Artifacts"
            push!(patches, read_patch(mod, "artifacts.jl"))
        elseif id.name == "SparseArrays"
            push!(patches, read_patch(mod.CHOLMOD, "cholmod.jl"))
        end
    end
    for (mod, names) in NEEDLESS, name in names
        push!(patches, Pair{Module, Any}(mod, :($name() = nothing)))
    end
    push!(patches, read_patch(Base.GMP, "gmp.jl"))
    push!(patches, read_patch(Base.CoreLogging, "logging.jl"))
    push!(patches, read_patch(Base, "show_type.jl"))
    push!(patches, read_patch(Base, "base.jl"))
    return patches
end

end
