# Starting the process that makes one cache.

"Arguments for the precompile processes that the current task starts. Unlike this process, they compile."
function worker_flags()::Cmd
    own = get(task_local_storage(), :jlkiln_flags, ``)
    return `--compile=yes $own`
end

"Every extension that the build precompiles."
const SIBLINGS = Ref(PkgId[])

@static if VERSION >= v"1.12-"
    function compile_cache(unit::Unit, extensions::Vector{PkgId}, output::IO)::Any
        source = Base.locate_package(unit.id)
        loadable_exts = unit.is_extension ? extensions : nothing
        return Base.compilecache(unit.id, source, output, output, false; flags = worker_flags(), loadable_exts)
    end
else
    # This series has no other way to pass an argument on.
    function Base.julia_cmd(; cpu_target::Union{String,Nothing} = nothing)::Cmd
        julia = Base.julia_cmd(joinpath(Sys.BINDIR, Base.julia_exename()); cpu_target)
        return `$julia $(worker_flags())`
    end

    """
    An extension's process would load any other whose triggers happen to be there, and that one would load it in turn.
    Julia 1.10 leaves out those that it takes to be on their way already.
    """
    function keep_out(extensions::Vector{PkgId})::Cmd
        ids = String["Base.PkgId(Base.UUID($(id.uuid.value)), $(repr(id.name)))" for id in extensions]
        script = tempname()
        write(script, join(String["Base.EXT_PRIMED[$id] = $id\n" for id in ids]))
        return `--load $script`
    end

    function compile_cache(unit::Unit, extensions::Vector{PkgId}, output::IO)::Any
        flags = get(task_local_storage(), :jlkiln_flags, ``)
        if unit.is_extension && VERSION < v"1.11-"
            flags = `$flags $(keep_out(setdiff(SIBLINGS[], extensions)))`
        end
        return task_local_storage(:jlkiln_flags, flags) do
            Base.compilecache(unit.id, Base.locate_package(unit.id), output, output, false)
        end
    end
end

"The exit code of a precompile process whose package says `__precompile__(false)`."
const NOT_PRECOMPILABLE = 125
