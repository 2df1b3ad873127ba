"""
Julia runs an image's packages whatever the active environment says, and gives no warning. This is
the one rule for when the two differ.
"""
module Staleness

using ..Manifests: Table, manifest_entries

"A package in the image, other than a standard library."
struct BuiltPackage
    name::String
    uuid::String
    version::String
    "Empty for a package that was built from a folder."
    tree::String
    "For such a package, the checksum of each of its files."
    files::Vector{Pair{String, UInt32}}
    "The preferences that it read while it was compiled. One that was not set is `nothing`."
    preferences::Table
end

"Where an environment has a package."
struct WantedPackage
    version::String
    tree::String
    "Empty unless it is developed."
    folder::String
end

text_of(table::Table, key::String)::String = get(table, key, "")::String
table_of(table::Table, key::String)::Table = get(table, key, Table())::Table

"The same whichever way a checkout ends its lines. A missing file has 0."
function checksum(file::String)::UInt32
    status = stat(file)
    isfile(status) || return 0
    is_text = filesize(status) < 2^20
    is_text || return open(Base._crc32c, file) | 0x01
    bytes = read(file)
    # Each start does this, and a search is much quicker than a filter.
    has_returns = findfirst(==(UInt8('\r')), bytes) !== nothing
    has_returns && filter!(!=(UInt8('\r')), bytes)
    return Base._crc32c(bytes) | 0x01
end

"""
The loaded packages of the bundle at `root`. `developed` lists the files of each that came from a
folder.
"""
function describe_packages(root::String, developed::Table)::Vector{BuiltPackage}
    packages = BuiltPackage[]
    for (name, entry) in manifest_entries(joinpath(root, "project", "Manifest.toml"))
        uuid = text_of(entry, "uuid")
        is_stdlib = !haskey(entry, "git-tree-sha1") && !haskey(entry, "path")
        (is_stdlib || !haskey(Base.loaded_modules, Base.PkgId(Base.UUID(uuid), name))) && continue
        files = Pair{String, UInt32}[]
        for path in get(developed, name, ())
            file = joinpath(root, "dev", name, path)
            isfile(file) && push!(files, path => checksum(file))
        end
        push!(
            packages,
            BuiltPackage(
                name,
                uuid,
                text_of(entry, "version"),
                text_of(entry, "git-tree-sha1"),
                files,
                Table(),
            ),
        )
    end
    return sort!(packages; by = package -> package.name)
end

"The packages of a project's manifest and `[sources]`, and the project itself, by UUID."
function packages_of(project::String)::Dict{String, WantedPackage}
    packages = Dict{String, WantedPackage}()
    description = Base.parsed_toml(project)
    direct = table_of(description, "deps")
    manifest = Base.project_file_manifest_path(project)
    if manifest isa String
        # Nobody chose the indirect dependencies of the environment that all projects share.
        is_direct_only = is_shared(project)
        for (name, entry) in manifest_entries(manifest)
            is_direct_only && !haskey(direct, name) && continue
            folder = haskey(entry, "path") ?
                joinpath(dirname(manifest), text_of(entry, "path")) :
                ""
            packages[text_of(entry, "uuid")] = WantedPackage(
                text_of(entry, "version"),
                text_of(entry, "git-tree-sha1"),
                folder,
            )
        end
    end
    for (name, source) in table_of(description, "sources")
        path = text_of(source::Table, "path")
        isempty(path) ||
            (
                packages[text_of(direct, name)] = WantedPackage(
                    "",
                    "",
                    joinpath(dirname(project), path),
                )
            )
    end
    packages[text_of(description, "uuid")] = WantedPackage("", "", dirname(project))
    return packages
end

is_shared(project::String)::Bool = !isempty(DEPOT_PATH) && project == Base.load_path_expand("@v#.#")

"The packages that a folder on the load path has, as `NAME/src/NAME.jl`."
function packages_in(folder::String, built::Vector{BuiltPackage})::Dict{String, WantedPackage}
    packages = Dict{String, WantedPackage}()
    for package in built
        own = joinpath(folder, package.name)
        isfile(joinpath(own, "src", package.name * ".jl")) &&
            (packages[package.uuid] = WantedPackage("", "", own))
    end
    return packages
end

"Where a depot has this tree of `package`. Empty if none has."
function downloaded_folder(package::BuiltPackage, tree::String)::String
    slug = Base.version_slug(Base.UUID(package.uuid), Base.SHA1(tree))
    for depot in DEPOT_PATH
        folder = joinpath(depot, "packages", package.name, slug)
        isdir(folder) && return folder
    end
    return ""
end

"""
How `wanted` differs from `built`, or nothing at all. `trees` are those of the commits that the
image is of.
"""
function code_difference(built::BuiltPackage, wanted::WantedPackage, trees::String)::String
    folder = wanted.folder
    if isempty(folder)
        isempty(wanted.tree) && return ""
        (wanted.tree == built.tree || occursin(wanted.tree, trees)) && return ""
        if wanted.version != built.version || !isempty(built.tree)
            return "the manifest has " *
                wanted.version *
                ", and the image another, " *
                built.version
        end
        folder = downloaded_folder(built, wanted.tree)
        isempty(folder) &&
            return "the manifest has the release " *
                wanted.version *
                ", and the image was built from other sources"
    elseif !isempty(built.tree)
        return "it is developed in " * folder * ", and the image has the released " * built.version
    end
    for (path, sum) in built.files
        checksum(joinpath(folder, path)) == sum ||
            return path * " is not the file that the image was built from"
    end
    return ""
end

"The preferences that the load path sets, and that the image's packages were compiled without."
function preference_differences(packages::Vector{BuiltPackage})::Vector{String}
    differences = String[]
    all_preferences = Base.get_preferences()::Table
    for package in packages
        haskey(all_preferences, package.name) || continue
        for (key, value) in Base.get_preferences(Base.UUID(package.uuid))::Table
            if haskey(package.preferences, key) &&
                    !(invokelatest(isequal, value, package.preferences[key])::Bool)
                push!(
                    differences,
                    package.name *
                        ": it was compiled with another value of the preference `" *
                        key *
                        "`",
                )
            end
        end
    end
    return differences
end

"""
The environments that decide which code is meant, first to last. `own` is the image's.

A project is meant by whoever stands in its folder and activates no other, but only `jlkiln exec`
assumes so.
"""
function environments_in_use(own::String, is_exec::Bool)::Vector{String}
    # Nobody chose Julia's own copy of a package that the registry has too, such as Statistics.
    environments = filter(
        environment -> !startswith(environment, own) && environment != Sys.STDLIB,
        Base.load_path(),
    )
    chosen = filter(environment -> !is_shared(environment), environments)
    isempty(chosen) || return chosen
    here = is_exec ? Base.current_project() : nothing
    return here isa String ? String[here] : environments
end

function find_differences(
    packages::Vector{BuiltPackage},
    environments::Vector{String},
    trees::String,
)::Vector{String}
    wanted = Dict{String, WantedPackage}()
    for environment in reverse(environments)
        isfile(environment) && merge!(wanted, packages_of(environment))
        isdir(environment) && merge!(wanted, packages_in(environment, packages))
    end
    differences = preference_differences(packages)
    for package in packages
        difference = haskey(wanted, package.uuid) ?
            code_difference(package, wanted[package.uuid], trees) :
            ""
        isempty(difference) || push!(differences, package.name * ": " * difference)
    end
    return differences
end

"`jlkiln exec` sets this to `refuse` or `allow`. Without it, as in an editor, a stale image warns."
const STALE_VARIABLE = "JLKILN_STALE"
"`jlkiln exec` lists here the trees of the project that the image is of."
const TREES_VARIABLE = "JLKILN_TREES"

const LAST_WARNING = Ref("")

"""
Refuse to start, or warn, if the image `name` at `root` has other code than the environments in use.
"""
function compare_with_environment(name::String, root::String, packages::Vector{BuiltPackage})
    mode = get(ENV, STALE_VARIABLE, "")
    mode == "allow" && return
    # A process that this one starts may be meant for another project.
    delete!(ENV, STALE_VARIABLE)
    environments = environments_in_use(joinpath(root, "project"), mode == "refuse")
    # A project that cannot be read is Julia's to complain of.
    differences = try
        find_differences(packages, environments, get(ENV, TREES_VARIABLE, ""))
    catch
        String[]
    end
    isempty(differences) && return
    message = "the image `" *
        name *
        "` is stale for the project in " *
        dirname(first(environments)) *
        " (stale-sysimage), and Julia runs the image's code all the same:\n  " *
        join(differences, "\n  ") *
        "\n"
    if mode == "refuse"
        Core.print(
            Core.stderr,
            "error: " *
                message *
                "Run `jlkiln run` and `jlkiln fetch " *
                name *
                "`, or pass `--allow-stale`.\n",
        )
        ccall(:_exit, Cvoid, (Cint,), 1)
    elseif message != LAST_WARNING[]
        LAST_WARNING[] = message
        Core.print(
            Core.stderr,
            "WARNING: " * message * "Build or `jlkiln update` it, or start Julia without it.\n",
        )
    end
end

end
