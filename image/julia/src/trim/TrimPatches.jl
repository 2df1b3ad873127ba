"""
Replaces the methods of Base and of the standard libraries that cannot be trimmed.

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

function patch_base()
    for (mod, names) in NEEDLESS, name in names
        Core.eval(mod, :($name() = nothing))
    end
    for file in ("base.jl", "show_type.jl")
        Base.include(Base, joinpath(@__DIR__, "patches", file))
    end
    Base.include(Base.CoreLogging, joinpath(@__DIR__, "patches", "logging.jl"))
    Base.include(Base.GMP, joinpath(@__DIR__, "patches", "gmp.jl"))
end

function patch_standard_libraries()
    for (id, mod) in collect(Base.loaded_modules)
        if id.name in INTERACTIVE
            # Julia leaves out a function that does nothing, and would then look for it in vain.
            Core.eval(mod, :(__init__() = Base.donotdelete(0)))
        elseif id.name == "Artifacts"
            Base.include(mod, joinpath(@__DIR__, "patches", "artifacts.jl"))
        elseif id.name == "SparseArrays"
            Base.include(mod.CHOLMOD, joinpath(@__DIR__, "patches", "cholmod.jl"))
        end
    end
end

end
