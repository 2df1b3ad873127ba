"""
Writes the package `JlkilnRecompiled`, whose cache holds the code that the project's dependencies invalidate.

That code is often most of what a chained image compiles. As a cache it is one more donor, and outlasts an edit
of the project.
"""
module RecompiledPackage

using Base: PkgId
using ..Jlkiln: file_of
using ..Manifests: Table
using ..Units: Manifest, Unit, add_entry!, units

const NAME = "JlkilnRecompiled"
const NAMESPACE = Base.UUID("6a6c6b69-6c6e-4000-8000-000000000003")

struct Recompiling
    "The package that is likely to be edited."
    project::PkgId
    "A folder on the load path, which gets the new package."
    folder::String
end

"Julia's own function for this has another name in each series."
function fresh_cache(id::PkgId)::Union{String, Nothing}
    source = Base.locate_package(id)
    for cache in Base.find_all_in_cache_path(id)
        Base.stale_cachefile(source, cache) === true || return cache
    end
    return nothing
end

"""
What `project` loads, in its order, and then the standard libraries among `roots`.

A package that the project only declares must stay out of the image. And the `__init__` of any other root may not
be fit to run while a package precompiles.
"""
function packages_to_load(manifest::Manifest, project::PkgId, roots::Vector{PkgId})::Vector{PkgId}
    cache = fresh_cache(project)
    cache === nothing && return PkgId[]
    _, _, required = Base.parse_cache_header(cache)
    loaded = PkgId[id for (id, _) in required if haskey(manifest.entries, id)]
    packages = unique!(PkgId[loaded; filter(Base.is_stdlib, roots)])
    return filter!(!Base.in_sysimage, packages)
end

function source_text(packages::Vector{PkgId})::String
    ids = String["Base.PkgId(Base.UUID(\"$(id.uuid)\"), $(repr(id.name)))," for id in packages]
    modules = String[read(file_of(name), String) for name in (:SeldomRun, :Recompile)]
    return join(["module $NAME"; modules; "Recompile.recompile(["; ids; "])"; "end"], '\n')
end

"A cache records the time of its source, so that is the same in every build."
function write_timeless(path::String, text::String)
    mkpath(dirname(path))
    write(path, text)
    file = Base.Filesystem.open(path, Base.Filesystem.JL_O_WRONLY)
    Base.Filesystem.futime(file, 1.0, 1.0)
    close(file)
end

"""
Write the package and add it to `manifest`. Gives `nothing` if the project loads only standard libraries, which
invalidate too little to pay for another process.
"""
function add_package!(manifest::Manifest, request::Recompiling, roots::Vector{PkgId})::Union{
    Unit,
    Nothing,
}
    packages = packages_to_load(manifest, request.project, roots)
    all(Base.is_stdlib, packages) && return nothing
    text = source_text(packages)
    # Each list of packages has a cache of its own, so a project's app and its sysimage both keep theirs.
    id = PkgId(Base.uuid5(NAMESPACE, text), NAME)
    folder = joinpath(request.folder, NAME)
    write_timeless(joinpath(folder, "Project.toml"), "name = \"$NAME\"\nuuid = \"$(id.uuid)\"\n")
    write_timeless(joinpath(folder, "src", NAME * ".jl"), text)

    dependencies = Table(package.name => string(package.uuid) for package in packages)
    entry = Table(
        "uuid" => string(id.uuid),
        "deps" => dependencies,
        "path" => folder,
        "is_generated" => true,
    )
    add_entry!(manifest, id, entry, PkgId[])
    return only(filter(unit -> unit.id == id, units(manifest, [id])))
end

end
