"Tells trimming where a program starts."
module Trimming

# This code runs once, and compiling it would take longer than running it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

import ..JlkilnRuntime as Runtime
using ..Layouts: Layout

function describe_slot_tables(layout::Layout)
    tables = Runtime.SLOT_TABLES
    tables.header = layout.image.header
    tables.shards = layout.image.shards
    tables.shard_size = layout.shard.size
    tables.slots = layout.shard.slots
end

function make_streams_throw()
    for (stream, descriptor) in (Core.CoreSTDOUT => Cint(1), Core.CoreSTDERR => Cint(2))
        Core.eval(
            Runtime,
            :(
                Core.unsafe_write(::$stream, bytes::Ptr{UInt8}, size::UInt) = write_or_throw(
                    $descriptor,
                    bytes,
                    size,
                )
            ),
        )
        Core.eval(
            Runtime,
            :(
                Core.unsafe_write(::$stream, bytes::Ptr{UInt8}, size::Int) = Int(write_or_throw(
                    $descriptor,
                    bytes,
                    UInt(size),
                ))
            ),
        )
        Core.eval(
            Runtime,
            :(Core.write(::$stream, byte::UInt8) = write_or_throw($descriptor, byte)),
        )
    end
end

"Keep what `entries` reach, and the little that Julia's C code calls. Then apply Julia's own patches for trimming."
function prepare_trim(entries::Vector{Method}, layout::Layout)
    describe_slot_tables(layout)
    Sys.isunix() && make_streams_throw()
    Core.eval(Base, :(atexit(f::F) where {F <: Function} = $(Runtime.add_exit_hook)(f)))
    Core.eval(Base, :(_atexit(code::Cint) = $(Runtime.run_exit_hooks)(code)))
    # Julia's own hook cannot be trimmed, since it may start another Julia.
    Core.eval(Base.Filesystem, :(temp_cleanup_atexit() = $(Runtime.remove_temporary_files)()))
    # Trimming drops every binding that nothing refers to, and only Julia's C code asks for these.
    names = (GlobalRef(Base, :_start), GlobalRef(Base, :_atexit), GlobalRef(Core, :ARGS))
    Core.eval(
        Runtime,
        :(const START = $(Ref{Any}(Any[convert(Core.Binding, name) for name in names]))),
    )
    Core.eval(Runtime, :(keep_start() = START[]))
    queue = Base.StickyWorkqueue
    for (f, types) in (
            (Base._atexit, (Cint,)),
            (invokelatest(getglobal, Runtime, :keep_start), ()),
            (Base.task_done_hook, (Task,)),
            (Base.wait, ()),
            (Base.poptask, (queue,)),
            (Base.trypoptask, (queue,)),
            (Base.checktaskempty, ()),
        )
        invokelatest(Base.Experimental.entrypoint, f, types)
    end
    if any(method -> isdefined(method, :ccallable), entries)
        ccall(:jl_add_ccallable_entrypoints, Cvoid, ())
    else
        Core.eval(Base, :(_start() = $(Runtime.run_app)()))
        invokelatest(Base.Experimental.entrypoint, Base._start, ())
    end
    Core.Compiler._verify_trim_world_age[] = Base.get_world_counter()
    # The patches for Base go last, since they invalidate code that the others run.
    for patch in ("juliac-trim-stdlib.jl", "juliac-trim-base.jl")
        Base.include(Main, joinpath(Sys.BINDIR, Base.DATAROOTDIR, "julia", "juliac", patch))
    end
end

end
