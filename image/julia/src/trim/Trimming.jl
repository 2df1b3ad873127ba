"Tells trimming where a program starts."
module Trimming

# This code runs once, and compiling it would take longer than running it.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

import ..JlkilnRuntime as Runtime
using ..Facts: keep_exported_functions
using ..Layouts: Layout
using ..Specialising: methods_to_specialise, specialise_fully
using ..TrimPatches: all_patches

function describe_slot_tables(layout::Layout)
    tables = Runtime.SLOT_TABLES
    tables.header = layout.image.header
    tables.shards = layout.image.shards
    tables.shard_size = layout.shard.size
    tables.slots = layout.shard.slots
end

function make_streams_throw()
    for (stream, descriptor) in (Core.CoreSTDOUT => Cint(1), Core.CoreSTDERR => Cint(2))
        @eval Runtime begin
            Core.write(::$stream, byte::UInt8) = write_or_throw($descriptor, byte)
            function Core.unsafe_write(::$stream, bytes::Ptr{UInt8}, size::UInt)
                return write_or_throw($descriptor, bytes, size)
            end
            function Core.unsafe_write(::$stream, bytes::Ptr{UInt8}, size::Int)
                return Int(write_or_throw($descriptor, bytes, UInt(size)))
            end
        end
    end
end

function use_own_exit_hooks()
    Core.eval(Base, :(atexit(f::F) where {F <: Function} = $(Runtime.add_exit_hook)(f)))
    Core.eval(Base, :(_atexit(code::Cint) = $(Runtime.run_exit_hooks)(code)))
    # Julia's own hook cannot be trimmed, since it may start another Julia.
    Core.eval(Base.Filesystem, :(temp_cleanup_atexit() = $(Runtime.remove_temporary_files)()))
end

"Trimming drops every binding that nothing refers to, and only Julia's C code asks for these."
function keep_bindings_for_c()
    names = (GlobalRef(Base, :_start), GlobalRef(Base, :_atexit), GlobalRef(Core, :ARGS))
    bindings = Ref{Any}(Any[convert(Core.Binding, name) for name in names])
    Core.eval(Runtime, :(const START = $bindings))
    Core.eval(Runtime, :(keep_start() = START[]))
end

"Keep what the program starts from, and the little that Julia's C code calls."
function name_entry_points(is_library::Bool)
    keep = Base.Experimental.entrypoint
    keep(Runtime.keep_start, ())
    keep(Base._atexit, (Cint,))
    keep(Base.task_done_hook, (Task,))
    keep(Base.wait, ())
    keep(Base.checktaskempty, ())
    keep(Base.trypoptask, (Base.StickyWorkqueue,))
    isdefined(Base, :poptask) && keep(Base.poptask, (Base.StickyWorkqueue,))
    is_library ? keep_exported_functions() : keep(Base._start, ())
end

function prepare_trim(entries::Vector{Method}, layout::Layout)
    is_library = any(method -> isdefined(method, :ccallable), entries)
    # These are gathered first, since each change below invalidates code that gathering runs.
    patches = all_patches()
    specialised = methods_to_specialise()
    describe_slot_tables(layout)
    Sys.isunix() && make_streams_throw()
    use_own_exit_hooks()
    keep_bindings_for_c()
    is_library || Core.eval(Base, :(_start() = $(Runtime.run_app)()))
    # Julia reports what cannot be trimmed with its own, unpatched code.
    Core.Compiler._verify_trim_world_age[] = Base.get_world_counter()
    for method in specialised
        specialise_fully(method)
    end
    for patch in patches
        Core.eval(patch.first, patch.second)
    end
    Core.invokelatest(name_entry_points, is_library)
end

end
