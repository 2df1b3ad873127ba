# The caches that loading some packages needs, and the order in which they can be made.

"A package or an extension."
struct Unit
    id::PkgId
    "The packages that it names: its dependencies, or an extension's parent and triggers."
    needs::Vector{PkgId}
    is_extension::Bool
end

"Each entry of the active manifest."
function manifest_entries()::Dict{PkgId,Table}
    project = first(Base.load_path())
    manifest = Base.parsed_toml(Base.project_file_manifest_path(project))
    entries = Dict{PkgId,Table}()
    for (name, list) in Base.get_deps(manifest), entry in list
        entries[PkgId(Base.UUID(entry["uuid"]), name)] = entry
    end
    return entries
end

"A manifest lists dependencies by name alone, or with their UUIDs where it does not hold exactly one of a name."
function listed(entries::Dict{PkgId,Table}, list::Union{Vector,Table})::Vector{PkgId}
    list isa Table && return PkgId[PkgId(Base.UUID(uuid), name) for (name, uuid) in list]
    return PkgId[id for id in keys(entries) if id.name in list]
end

"Add `ids` and all that they depend on to `found`."
function add_closure!(found::Set{PkgId}, entries::Dict{PkgId,Table}, ids::Vector{PkgId})::Set{PkgId}
    for id in ids
        (id in found || !haskey(entries, id)) && continue
        push!(found, id)
        add_closure!(found, entries, listed(entries, get(entries[id], "deps", [])))
    end
    return found
end

is_present(id::PkgId, loaded::Set{PkgId})::Bool = id in loaded || Base.in_sysimage(id)

"The packages that `roots` depend on, and the extensions that load with them."
function units(entries::Dict{PkgId,Table}, roots::Vector{PkgId})::Vector{Unit}
    packages = add_closure!(Set{PkgId}(), entries, roots)
    found = Unit[]
    for id in packages
        dependencies = listed(entries, get(entries[id], "deps", []))
        push!(found, Unit(id, dependencies, false))
        candidates = PkgId[listed(entries, get(entries[id], "weakdeps", [])); dependencies]
        for (name, names) in get(entries[id], "extensions", Table())
            names = names isa String ? String[names] : names
            triggers = unique(PkgId[trigger for trigger in candidates if trigger.name in names])
            if length(triggers) == length(names) && all(trigger -> is_present(trigger, packages), triggers)
                push!(found, Unit(PkgId(Base.uuid5(id.uuid, name), name), PkgId[id; triggers], true))
            end
        end
    end
    return found
end

"The extensions that Julia loads while it precompiles `unit`."
function extensions_loaded_by(unit::Unit, all_units::Vector{Unit}, entries::Dict{PkgId,Table})::Vector{PkgId}
    # An extension sees only those with fewer triggers, which keeps the order free of cycles.
    loaded = unit.is_extension ? Set(unit.needs) : add_closure!(Set{PkgId}(), entries, unit.needs)
    found = PkgId[]
    for other in all_units
        other.is_extension && first(other.needs) in loaded || continue
        if unit.is_extension ? other.needs ⊊ unit.needs : all(id -> is_present(id, loaded), other.needs)
            push!(found, other.id)
        end
    end
    return found
end
