# Loads the packages, keeps device code out, and leaves a clean process for Julia to write out at exit.

# This code runs once, so compiling it costs more than running it.
Base.Experimental.@compiler_options optimize = 0 max_methods = 1

"Code that is invalid in this world was so in Julia's own image already."
const START_WORLD = Base.get_world_counter()

"Call `f`, which is compiled only now, and not along with the caller. Most builds never reach it."
when_needed(f::Function, arguments::Any...)::Any = invokelatest(f, arguments...)

load_beside(file::String)::Any = Base.include(@__MODULE__, joinpath(@__DIR__, file))

"A generator whose state is all zeros gives only zeros, and `rand(1:n)` then tries for ever."
function seed_random_numbers(task::Task)::Nothing
    for field in (:rngState0, :rngState1, :rngState2, :rngState3, :rngState4)
        setfield!(task, field, ccall(:jl_rand, UInt64, ()))
    end
    return nothing
end

"Julia refuses `__precompile__(false)` whatever it writes. Such a package can have no cache, but can be in an image."
function allow_packages_without_caches()::Nothing
    # Julia 1.10 lets no method be overwritten here.
    foreach(Base.delete_method, methods(Base.__precompile__))
    Core.eval(Base, quote
        @noinline function __precompile__(isprecompilable::Bool = true)::Nothing
            writes_cache = ccall(:jl_generating_output, Cint, ()) != 0 && JLOptions().incremental != 0
            return !isprecompilable && writes_cache ? throw(PrecompilableError()) : nothing
        end
    end)
    return nothing
end

"""
Julia calls this before it includes any file, and it includes a package's own in `Base.__toplevel__`.

The change above invalidates the loader, and all code with a `OncePerProcess`. So it waits until it is needed.
"""
function before_include(scope::Module, ::String)::Nothing
    scope === Base.__toplevel__ && when_needed(allow_packages_without_caches)
    return nothing
end

"No `__init__` has run in an image process, not even Base's. This does the part that loading needs."
function start_up()::Nothing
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
    # The built-in parser knows all of 1.10, where the other one would first have to be compiled.
    VERSION >= v"1.11-" && Base.JuliaSyntax.enable_in_core!()
    return nothing
end

start_up()
load_beside("protocol.jl")
Base.include(Main, joinpath(@__DIR__, "runtime.jl"))
const Runtime = Main.JlkilnRuntime
foreach(load_beside, ("replay.jl", "leaks/symbols.jl", "leaks/llvm.jl", "leaks/inference.jl", "leaks/repair.jl", "constants.jl"))
Runtime.TRIMMED || load_beside("source_files.jl")

"What the reply says of an app's executables, or of a library's functions."
const ENTRY_POINTS = Request()

callable_methods()::Vector{Method} = filter!(method -> isdefined(method, :ccallable), all_methods())

"The methods that are called from outside the image."
function entry_methods(request::Request)::Vector{Method}
    request["kind"] == "app" && return Method[first(methods(Runtime.run_app))]
    return request["kind"] == "library" ? callable_methods() : Method[]
end

"Call the function `name` that `file` defines. It runs once, and compiling it would take longer."
function call_in(file::String, name::Symbol, arguments::Any...)::Any
    scope = Module(:JlkilnEntries)
    Core.eval(scope, :(Base.Experimental.@compiler_options compile = min optimize = 0 infer = false))
    Core.eval(scope, :(const Request = $Request; const Runtime = $Runtime; const strings = $strings))
    Base.include(scope, joinpath(@__DIR__, file))
    return invokelatest(invokelatest(getglobal, scope, name), arguments...)
end

function define_entry_points(request::Request, packages::Vector{Module})::Nothing
    if request["kind"] == "app"
        ENTRY_POINTS["executables"] = call_in("entries/executables.jl", :define_executables, request, first(packages))
    elseif request["kind"] == "library"
        ENTRY_POINTS["interface"] = call_in("entries/exports.jl", :describe_exports, packages, callable_methods())
        Runtime.include_part("library.jl")
        # A bare name would get the caller's library, if that has one of the name loaded.
        push!(Base.DL_LOAD_PATH, "@executable_path/../lib/julia")
    end
    return nothing
end

"Forget this process's arguments and folders, which would otherwise become the image's defaults."
function forget_build()::Nothing
    foreach(empty!, (Core.ARGS, Base.ARGS, LOAD_PATH, DEPOT_PATH, Base.TOML_CACHE.d))
    filter!(callback -> callback !== before_include, Base.include_callbacks)
    Base.TOML.reinit!(Base.TOML_CACHE.p, "")
    Base.ACTIVE_PROJECT[] = nothing
    isdefined(Base, :_require_world_age) && (Base._require_world_age[] = typemax(UInt))
    for origin in values(Base.pkgorigins)
        origin.cachepath = nothing
    end
    Core.eval(Base, :(PROGRAM_FILE = ""))
    Core.eval(Sys, :(BINDIR = ""; STDLIB = ""))
    return nothing
end

"Leave without writing an image."
function stop()::Nothing
    flush(stdout)
    flush(stderr)
    return ccall(:_exit, Cvoid, (Cint,), 0)
end

"""
Reply with the leaks and `more`. Then do what `request["leaks"]` says: `report` and stop, `fail` and stop if
there are any, or go on to `repair`, `keep` or `ignore` them.
"""
function report_scan(request::Request, scan::Scan, tainted::IdDict, more::Request = Request())::Nothing
    mode = request["leaks"]::String
    leaks = isempty(tainted) ? [] : when_needed(findings, scan, tainted)
    repaired = isempty(tainted) || mode != "repair" ? [] : when_needed(method_names, tainted)
    loaded = String[string(id.uuid) for id in keys(Base.loaded_modules)]
    found = Request("leaks" => leaks, "repaired" => repaired, "loaded" => loaded)
    reply(request, merge!(merge!(found, more), ENTRY_POINTS))
    (mode == "report" || (mode == "fail" && !isempty(leaks))) && stop()
    return nothing
end

empty_scan()::Scan = Scan(IdDict(), IdSet(), IdSet(), Set())

"Scan all that Julia's writer will take, and keep the leaks from it if that is asked for."
function plan_whole_image(request::Request)::Nothing
    announce("scan")
    starts = entry_methods(request)
    entries = MethodInstance[specialise(start, start.sig) for start in starts]
    # Where the scan failed its self-test, it could do harm.
    scan = request["leaks"] == "ignore" ? when_needed(empty_scan)::Scan : scan_image(entries)
    tainted = tainted_callers(scan)
    report_scan(request, scan, tainted)
    request["leaks"] == "repair" && repair!(scan, tainted)
    Runtime.TRIMMED && call_in("entries/trim.jl", :prepare_trim, starts, request["layout"])
    return nothing
end

"Keep the writer from compiling this driver into the image."
function forget_driver()::Nothing
    for method in all_methods()
        method.module === (@__MODULE__) || continue
        for instance in Base.specializations(method)
            isdefined(instance, :cache) && unset!(instance, :cache)
        end
        isdefined(method, :source) && unset!(method, :source)
    end
    return nothing
end

"Load the packages, and return the signatures that are known to be called."
function load(request::Request)::Vector{Type}
    announce("load")
    Runtime.SETTINGS.build_root = request["root"]
    Runtime.SETTINGS.build_stdlib = Sys.STDLIB
    Runtime.SETTINGS.name = request["name"]
    Runtime.SETTINGS.kind = request["kind"]
    Runtime.SETTINGS.has_sources = request["has_sources"]
    Runtime.SETTINGS.project_text = get(request, "project_text", "")
    modules = Module[Base.require(id) for id in package_ids(request)]
    for package in modules
        nameof(package) === :JlkilnKernels && invokelatest(invokelatest(getglobal, package, :restore_inferred_code))
    end
    invokelatest(plan_corrections, request)
    request["kind"] == "sysimage" && call_in("built_packages.jl", :note_packages, request)
    invokelatest(define_entry_points, request, modules)
    # Modules start in the order in which they were defined.
    Core.eval(Runtime, :(module Started
        __init__()::Nothing = $(Runtime.end_starting)()
    end))
    Runtime.TRIMMED && return Type[]
    signatures = haskey(request, "trace") ? invokelatest(replay, request["trace"]) : Type[]
    if request["kind"] == "app"
        invokelatest(precompile, Runtime.run_app, ())
        push!(signatures, Tuple{typeof(Runtime.run_app)})
    end
    return signatures
end

function main(request::Request)::Nothing
    signatures = load(request)
    is_chained = haskey(request, "chain")
    is_chained ? invokelatest(plan_chained_image, request, signatures) : invokelatest(plan_whole_image, request)
    announce("compile")
    Runtime.TRIMMED || (note_source_files(); restore_stdlib_files())
    forget_build()
    is_chained ? invokelatest(install_hooks, request["chain"]["layout"]) : forget_driver()
    return nothing
end

# PackageCompiler passes no arguments on.
let request = read_request(ENV["JLKILN_REQUEST"])
    if haskey(request, "chain")
        foreach(load_beside, ("chained/memory.jl", "chained/donors.jl", "chained/new_code.jl", "chained/writer.jl"))
    end
    # Only a deep scan keeps its leaks. A trimmed image has little of Julia's own code anyway.
    spares_stock_code = request["leaks"] == "keep" && !Runtime.TRIMMED && v"1.12-" <= VERSION < v"1.13-"
    spares_stock_code && load_beside("leaks/stock_code.jl")
    invokelatest(main, request)
    spares_stock_code && invokelatest(() -> StockCode.leave_out())
end
