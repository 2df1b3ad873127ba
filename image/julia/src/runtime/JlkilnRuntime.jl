"""
The only part of jlkiln that runs in an image. The other files in this folder are its parts.
`library.jl` and `core_counts.jl` are included only in the images that need them.

It is defined before any package is loaded, so its `__init__` runs before theirs. Trimmed apps hold
it too, so `__init__` must stay fully inferable.
"""
module JlkilnRuntime

"What the image process knows and start-up needs."
mutable struct Settings
    build_root::String
    build_stdlib::String
    "The artifact's name."
    name::String
    "`sysimage`, `app` or `library`."
    kind::String
    "What `runtime/environment.jl` writes for each user."
    project_text::String
    "The files of a chained image's donors, relative to its folder."
    donors::Vector{String}
    "The length of the path of the build's home folder."
    home_length::Int
    "The paths of the packages' source files, as their methods name them."
    source_files::Vector{Symbol}
    has_sources::Bool
    checks_bounds::Bool
end

const SETTINGS = Settings("", "", "", "", "", [], 0, [], true, Base.JLOptions().check_bounds == 1)

"Methods that were kept out of the native code, each with the source that start-up gives back."
const HELD = Pair{Method, Any}[]

const TRIMMED = hasfield(Base.JLOptions, :trim) && Base.JLOptions().trim != 0

const SEPARATOR = Sys.iswindows() ? '\\' : '/'

is_sysimage()::Bool = SETTINGS.kind == "sysimage"

"Whether this process writes a package's cache."
is_precompiling()::Bool = ccall(:jl_generating_output, Cint, ()) != 0

function refuse(message::String)
    Core.print(Core.stderr, "ERROR: " * message * "\n")
    return ccall(:_exit, Cvoid, (Cint,), 1)
end

include_part(name::String) = Base.include(@__MODULE__, joinpath(@__DIR__, name))

foreach(include_part, ("system.jl", "arguments.jl", "app.jl", "paths.jl"))
if TRIMMED
    foreach(include_part, ("exit_hooks.jl", "trimmed.jl"))
else
    foreach(
        include_part,
        (
            "Manifests.jl",
            "Staleness.jl",
            "environment.jl",
            "source_files.jl",
            "flags.jl",
            "starting.jl",
        ),
    )
end

"Make the packages' constants fit this machine. The image process adds the method."
function correct_constants end

function __init__()
    # The scan's self-test includes this module too.
    isempty(SETTINGS.kind) && return
    require_own_julia()
    image = realpath(unsafe_string(Base.JLOptions().image_file))
    root = parent_folder(parent_folder(parent_folder(image)))
    @static TRIMMED ? keep_constants_alive() : run_probe_if_asked()
    push!(DEPOT_PATH, root * SEPARATOR * "depot")
    @static if TRIMMED
        redirect_build_paths(image, root)
    else
        restore_held_methods()
        is_sysimage() && !is_precompiling() && watch_environment(root)
        is_sysimage() ? add_to_load_path(root) : enter_own_environment(root)
        require_fitting_flags()
        move_sources(image, root)
    end
    @static Sys.iswindows() || hold_install(root)
    correct_constants()
    set_arguments()
    note_if_checked()
    @static TRIMMED || begin_starting(image)
end

"""
Julia loads an image of a neighbouring patch release without complaint, and then reports the image's
version.
"""
function require_own_julia()
    running = unsafe_string(ccall(:jl_ver_string, Cstring, ()))
    running == Base.VERSION_STRING && return
    built = "this image was built for Julia " * Base.VERSION_STRING
    refuse(built * " and cannot run on Julia " * running * ". Start it with `jlkiln exec`.")
end

"A build tries its image here, before any package has started."
function run_probe_if_asked()
    haskey(ENV, "JLKILN_PROBE") || return
    invokelatest(Base.include, Module(:JlkilnProbe), ENV["JLKILN_PROBE"])
    ccall(:_exit, Cvoid, (Cint,), 0)
end

function restore_held_methods()
    for (method, source) in HELD
        setfield!(method, :source, source)
    end
end

"Whether this process is the one that a check has started."
const IS_CHECKED = Ref(false)

"""
A check's program is often too short to collect garbage, which is when many faults of an image show.
"""
function note_if_checked()
    IS_CHECKED[] = haskey(ENV, "JLKILN_CHECK")
    IS_CHECKED[] && delete!(ENV, "JLKILN_CHECK")
end

function collect_if_checked()
    IS_CHECKED[] && GC.gc()
end

"The image process has this called after the last package's `__init__`."
function end_starting()
    @static TRIMMED || delete!(ENV, DEPTH_VARIABLE)
    collect_if_checked()
    # The hook that is added last runs first.
    IS_CHECKED[] && atexit(collect_if_checked)
end

end
