# Part of `JlkilnRuntime`. Julia runs an image's packages whatever the active project says, and gives no warning.
# `jlkiln exec` sees to that. This is for an editor or a notebook, which starts Julia with the image itself.

const Table = Dict{String,Any}

"`jlkiln exec` sets this, once it has compared the image with the project."
const COMPARED_VARIABLE = "JLKILN_COMPARED"

function warn_if_stale(root::String)::Nothing
    (is_precompiling() || haskey(ENV, COMPARED_VARIABLE) || Base.ACTIVE_PROJECT[] === nothing) && return nothing
    # A project that cannot be read is Julia's to complain of.
    names = try stale_packages(root, Base.active_project()::String) catch; String[] end
    isempty(names) && return nothing
    Core.print(Core.stderr, "WARNING: the active project has other versions or sources of " * join(names, ", ") *
                            " than this sysimage, and Julia runs those of the sysimage. " *
                            "Run `jlkiln update`, or start Julia without it.\n")
    return nothing
end

"The packages in the image that the project file `project` has in another form."
function stale_packages(root::String, project::String)::Vector{String}
    own_project = joinpath(root, "project", "Project.toml")
    wanted = packages_of(project)
    names = String[]
    for (uuid, own) in packages_of(own_project)
        name = own["name"]::String
        is_loaded = haskey(Base.loaded_modules, Base.PkgId(Base.UUID(uuid), name))
        is_loaded && haskey(wanted, uuid) && differ(own, wanted[uuid]) && push!(names, name)
    end
    return names
end

"The packages of a project's manifest and `[sources]`, and the project itself, by UUID. Each has its name, and any path is absolute."
function packages_of(project::String)::Dict{String,Table}
    packages = Dict{String,Table}()
    manifest = Base.project_file_manifest_path(project)
    if manifest isa String
        for (name, entries) in Base.get_deps(Base.parsed_toml(manifest))::Table, entry in entries::Vector{Any}
            package = copy(entry::Table)
            package["name"] = name
            haskey(package, "path") && (package["path"] = joinpath(dirname(manifest), package["path"]::String))
            packages[package["uuid"]::String] = package
        end
    end
    description = Base.parsed_toml(project)
    for (name, source) in get(description, "sources", Table())::Table
        uuid = get(get(description, "deps", Table())::Table, name, nothing)
        path = get(source::Table, "path", nothing)
        uuid isa String && path isa String && (packages[uuid] = developed(name, joinpath(dirname(project), path)))
    end
    uuid = get(description, "uuid", nothing)
    uuid isa String && (packages[uuid] = developed(description["name"]::String, dirname(project)))
    return packages
end

developed(name::String, folder::String)::Table = Table("name" => name, "path" => folder)

"An image of a working copy is taken for the release that has its version. A standard library never differs."
function differ(own::Table, wanted::Table)::Bool
    text(package::Table, key::String)::String = get(package, key, "")::String
    haskey(own, "git-tree-sha1") && return text(own, "git-tree-sha1") != text(wanted, "git-tree-sha1")
    haskey(own, "path") || return false
    haskey(wanted, "path") || return text(own, "version") != text(wanted, "version")
    return has_other_files(joinpath(text(own, "path"), "src"), joinpath(text(wanted, "path"), "src"))
end

function has_other_files(own::String, wanted::String)::Bool
    # An image may come without its sources.
    ispath(own) || return false
    isdir(own) || return !isfile(wanted) || read(own) != read(wanted)
    for name in readdir(own)
        has_other_files(joinpath(own, name), joinpath(wanted, name)) && return true
    end
    return false
end
