"Starting the process that makes one cache."
module CacheWorker

using ..Units: Unit

"""
Have a new process with these `flags` make the cache of `unit`. Returns what `Base.compilecache`
does.
"""
function compile_cache(unit::Unit, flags::Cmd, output::IO)
    source = Base.locate_package(unit.id)
    loadable_exts = unit.is_extension ? unit.extensions : nothing
    # Unlike this process, that one compiles.
    flags = `--compile=yes $flags`
    return Base.compilecache(unit.id, source, output, output, false; flags, loadable_exts)
end

end
