"The caches that loading some packages needs, and the order in which they can be made."
module Units

using Base: PkgId
using ..Manifests: Table, manifest_entries

"A package or an extension."
struct Unit
    id::PkgId
    "The packages that it names: its dependencies, or an extension's parent and triggers."
    needs::Vector{PkgId}
    is_extension::Bool
    "The extensions that Julia loads while it precompiles this."
    extensions::Vector{PkgId}
    "The build's other extensions."
    other_extensions::Vector{PkgId}
end

Unit(id::PkgId, needs::Vector{PkgId}, is_extension::Bool) = Unit(id, needs, is_extension, [], [])

"What must have a cache before `unit` can get one."
loads(unit::Unit) = PkgId[unit.needs; unit.extensions]

"A manifest, with the standard libraries that were added to it."
struct Manifest
    entries::Dict{PkgId, Table}
    dependencies::Dict{PkgId, Vector{PkgId}}
    weak_dependencies::Dict{PkgId, Vector{PkgId}}
end

function Manifest(file::String)
    entries = manifest_entries(file)
    ids = PkgId[PkgId(Base.UUID(entry["uuid"]), name) for (name, entry) in entries]
    manifest = Manifest(Dict(), Dict(), Dict())
    for (id, (_, entry)) in zip(ids, entries)
        add_entry!(manifest, id, entry, ids)
    end
    return manifest
end

function add_entry!(manifest::Manifest, id::PkgId, entry::Table, known::Vector{PkgId})
    manifest.entries[id] = entry
    manifest.dependencies[id] = listed(known, get(entry, "deps", []))
    manifest.weak_dependencies[id] = listed(known, get(entry, "weakdeps", []))
end

"""
Add `id` if it is a standard library that the manifest lacks. Its project file has the keys of an
entry.
"""
function add_standard_library!(manifest::Manifest, id::PkgId)
    project = joinpath(Sys.STDLIB, id.name, "Project.toml")
    (haskey(manifest.entries, id) || !isfile(project)) && return
    add_entry!(manifest, id, Base.parsed_toml(project), PkgId[])
    # Otherwise Julia cannot find its extensions.
    haskey(manifest.entries[id], "extensions") && push!(LOAD_PATH, project)
    foreach(dependency -> add_standard_library!(manifest, dependency), manifest.dependencies[id])
end

"""
A manifest lists packages by name alone, or with their UUIDs where it does not hold exactly one of a
name.
"""
function listed(known::Vector{PkgId}, list::Union{Vector, Table})::Vector{PkgId}
    list isa Table && return PkgId[PkgId(Base.UUID(uuid), name) for (name, uuid) in list]
    return PkgId[id for name in list for id in known if id.name == name]
end

"Add `ids` and all that they depend on to `found`."
function add_closure!(found::Set{PkgId}, manifest::Manifest, ids::Vector{PkgId})::Set{PkgId}
    for id in ids
        (id in found || !haskey(manifest.entries, id)) && continue
        push!(found, id)
        add_closure!(found, manifest, manifest.dependencies[id])
    end
    return found
end

is_present(id::PkgId, loaded::Set{PkgId})::Bool = id in loaded || Base.in_sysimage(id)

"The packages that `roots` depend on, and the extensions that load with them."
function units(manifest::Manifest, roots::Vector{PkgId})::Vector{Unit}
    packages = add_closure!(Set{PkgId}(), manifest, roots)
    found = Unit[]
    for id in packages
        dependencies = manifest.dependencies[id]
        push!(found, Unit(id, dependencies, false))
        candidates = PkgId[manifest.weak_dependencies[id]; dependencies]
        for (name, names) in get(manifest.entries[id], "extensions", Table())
            names = names isa String ? String[names] : names
            triggers = unique(PkgId[trigger for trigger in candidates if trigger.name in names])
            if length(triggers) == length(names) &&
                    all(trigger -> is_present(trigger, packages), triggers)
                push!(
                    found,
                    Unit(PkgId(Base.uuid5(id.uuid, name), name), PkgId[id; triggers], true),
                )
            end
        end
    end
    all_extensions = PkgId[unit.id for unit in found if unit.is_extension]
    for unit in found
        append!(unit.extensions, extensions_loaded_by(unit, found, manifest))
        append!(unit.other_extensions, setdiff(all_extensions, unit.extensions))
    end
    return found
end

function extensions_loaded_by(unit::Unit, all_units::Vector{Unit}, manifest::Manifest)
    # An extension sees only those with fewer triggers, which keeps the order free of cycles.
    loaded = unit.is_extension ? Set(unit.needs) : add_closure!(Set{PkgId}(), manifest, unit.needs)
    found = PkgId[]
    for other in all_units
        (other.is_extension && first(other.needs) in loaded) || continue
        if unit.is_extension
            other.needs ⊊ unit.needs && push!(found, other.id)
        elseif all(id -> is_present(id, loaded), other.needs)
            push!(found, other.id)
        end
    end
    return found
end

end
