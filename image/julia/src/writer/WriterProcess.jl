"""
Making a process of `julia --output-o` able to load packages, and clean again before it is written
out.
"""
module WriterProcess

using ..Facts: NEEDS_JULIA_SYNTAX
using ..Jlkiln: Jlkiln
using ..OnDemand: when_needed

"Code that is invalid in this world was so in Julia's own image already."
const START_WORLD = Base.get_world_counter()

"A generator whose state is all zeros gives only zeros, and `rand(1:n)` then tries for ever."
function seed_random_numbers(task::Task)
    for field in (:rngState0, :rngState1, :rngState2, :rngState3, :rngState4)
        setfield!(task, field, ccall(:jl_rand, UInt64, ()))
    end
end

"""
Julia refuses `__precompile__(false)` whatever it writes. Such a package can have no cache, but can
be in an image.
"""
function allow_packages_without_caches()
    # Julia 1.10 lets no method be overwritten here.
    foreach(Base.delete_method, methods(Base.__precompile__))
    Core.eval(
        Base,
        quote
            @noinline function __precompile__(isprecompilable::Bool = true)::Nothing
                writes_cache = ccall(:jl_generating_output, Cint, ()) != 0 &&
                    JLOptions().incremental != 0
                return !isprecompilable && writes_cache ? throw(PrecompilableError()) : nothing
            end
        end,
    )
end

"""
Julia calls this before it includes any file, and it includes a package's own in
`Base.__toplevel__`.

The change above invalidates the loader, and all code with a `OncePerProcess`. So it waits until it
is needed.
"""
function before_include(scope::Module, ::String)
    scope === Base.__toplevel__ && when_needed(allow_packages_without_caches)
end

"No `__init__` has run in an image process, not even Base's. This does the part that loading needs."
function start_up()
    Sys.__init__()
    # PackageCompiler has done this already. A second stream would be closed along with the first.
    stderr === Core.stderr && Base.reinit_stdio()
    Base.init_depot_path()
    Base.init_load_path()
    Base.init_active_project()
    # A package that is precompiled only now cannot be replayed, so it gets the real clock.
    delete!(ENV, "LD_PRELOAD")
    seed_random_numbers(current_task())
    push!(Base.include_callbacks, before_include)
    # As in any Julia, the loader keeps its own code when a package invalidates it.
    isdefined(Base, :_require_world_age) && (Base._require_world_age[] = START_WORLD)
    NEEDS_JULIA_SYNTAX && Base.JuliaSyntax.enable_in_core!()
end

"Whether `mod` is part of the program that writes the image."
is_own(mod::Module) = mod === Jlkiln || parentmodule(mod) === Jlkiln

"""
Move the loader's tables out of the memory of Julia's own image. A `PkgId` has padding, which `embedded/preload` zeroes only in the collector's memory.
"""
function renew_tables()
    for name in names(Base; all = true)
        (isdefined(Base, name) && !Base.isdeprecated(Base, name)) || continue
        table = getglobal(Base, name)
        table isa Dict{Base.PkgId} && Base.rehash!(table)
    end
end

"Forget this process's arguments and folders, which would otherwise become the image's defaults."
function forget_build()
    foreach(empty!, (Core.ARGS, Base.ARGS, LOAD_PATH, DEPOT_PATH, Base.TOML_CACHE.d))
    filter!(callback -> callback !== before_include, Base.include_callbacks)
    filter!(!is_own, Base.Docs.modules)
    Base.TOML.reinit!(Base.TOML_CACHE.p, "")
    Base.ACTIVE_PROJECT[] = nothing
    isdefined(Base, :_require_world_age) && (Base._require_world_age[] = typemax(UInt))
    for origin in values(Base.pkgorigins)
        origin.cachepath = nothing
    end
    renew_tables()
    Core.eval(Base, :(PROGRAM_FILE = ""))
    Core.eval(Sys, :(BINDIR = ""; STDLIB = ""))
end

"Leave without writing an image."
function leave()
    flush(stdout)
    flush(stderr)
    return ccall(:_exit, Cvoid, (Cint,), 0)
end

end
