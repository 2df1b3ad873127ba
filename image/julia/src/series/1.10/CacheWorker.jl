"Starting the process that makes one cache."
module CacheWorker

using Base: PkgId
using ..Units: Unit

# This series has no other way to pass an argument on.
function Base.julia_cmd(; cpu_target::Union{String, Nothing} = nothing)
    julia = Base.julia_cmd(joinpath(Sys.BINDIR, Base.julia_exename()); cpu_target)
    flags = get(task_local_storage(), :jlkiln_flags, ``)
    return `$julia $flags`
end

"""
An extension's process would load any other whose triggers happen to be there, and that one would
load it in turn. Julia 1.10 leaves out those that it takes to be on their way already.
"""
function keep_out(extensions::Vector{PkgId})::Cmd
    ids = String["Base.PkgId(Base.UUID($(id.uuid.value)), $(repr(id.name)))" for id in extensions]
    script = tempname()
    write(script, join(String["Base.EXT_PRIMED[$id] = $id\n" for id in ids]))
    return `--load $script`
end

"""
Have a new process with these `flags` make the cache of `unit`. Returns what `Base.compilecache`
does.
"""
function compile_cache(unit::Unit, flags::Cmd, output::IO)
    if unit.is_extension
        flags = `$flags $(keep_out(unit.other_extensions))`
    end
    # Unlike this process, that one compiles.
    return task_local_storage(:jlkiln_flags, `--compile=yes $flags`) do
        Base.compilecache(unit.id, Base.locate_package(unit.id), output, output, false)
    end
end

end
