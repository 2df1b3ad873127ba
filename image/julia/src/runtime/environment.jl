# Part of `JlkilnRuntime`: where packages and preferences are looked for.

"""
A sysimage's packages come after the environments that the user or `Pkg.test` has chosen. They come
before the shared environment, whose versions may differ.
"""
function add_to_load_path(root::String)
    project = joinpath(root, "project")
    project in LOAD_PATH && return
    shared = findfirst(entry -> entry == "@v#.#" || entry == "@stdlib", LOAD_PATH)
    insert!(LOAD_PATH, something(shared, length(LOAD_PATH) + 1), project)
end

const BUILT_PACKAGES = Staleness.BuiltPackage[]

"Compare the image with the active environment, now and whenever another is activated."
function watch_environment(root::String)
    compare() = Staleness.compare_with_environment(SETTINGS.name, root, BUILT_PACKAGES)
    compare()
    push!(Base.active_project_callbacks, compare)
end

"An app or a library heeds neither the user's `JULIA_LOAD_PATH` nor `JULIA_PROJECT`."
function enter_own_environment(root::String)
    project = joinpath(root, "project")
    push!(empty!(LOAD_PATH), "@", project, "@stdlib")
    # A worker or a precompile process is told which project to use.
    is_told = Base.JLOptions().project != C_NULL || is_precompiling()
    is_told || (Base.ACTIVE_PROJECT[] = something(users_project(root), project))
end

"""
A twin of the install's project, in the user's depot. `nothing` if that cannot be written.

Preferences are saved beside the active project. An install may be read-only, and an update replaces
it.
"""
function users_project(root::String)::Union{String, Nothing}
    depot = first(DEPOT_PATH)
    startswith(depot, joinpath(root, "")) && return nothing
    file = joinpath(depot, "environments", "jlkiln-" * SETTINGS.name, "Project.toml")
    text = "manifest = " *
        toml_string(joinpath(root, "project", "Manifest.toml")) *
        "\n" *
        SETTINGS.project_text
    try
        isfile(file) && read(file, String) == text && return file
        mkpath(dirname(file))
        # Another copy of the program may be reading it.
        draft = file * "." * string(getpid())
        write(draft, text)
        Base.Filesystem.rename(draft, file)
    catch exception
        exception isa Union{Base.IOError, SystemError} || rethrow()
        return nothing
    end
    return file
end

function toml_string(text::String)::String
    io = IOBuffer()
    for character in text
        is_plain = character >= ' ' && character != '"' && character != '\\'
        write(
            io,
            is_plain ? string(character) : "\\u" * string(UInt32(character); base = 16, pad = 4),
        )
    end
    return '"' * String(take!(io)) * '"'
end
