# Part of `JlkilnRuntime`: what a trimmed image needs to behave as a whole Julia does.

"""
Where the image's tables list its slots: the variables through which machine code gets its
constants.
"""
mutable struct SlotTables
    header::Int
    shards::Int
    shard_size::Int
    slots::Int
end

"The image process fills these in, from `embedded/layout`."
const SLOT_TABLES = SlotTables(0, 0, 0, 0)

"""
Show the collector every object that the machine code refers to.

Trimming drops the bindings that lead to them. The collector then never looks inside them, and frees
whatever the program has put there (julia#60846).
"""
function keep_constants_alive()
    pointer_at(address::Ptr{UInt8})::Ptr{UInt8} = unsafe_load(Ptr{Ptr{UInt8}}(address))
    image = ccall(
        :jl_load_dynamic_library,
        Ptr{Cvoid},
        (Ptr{UInt8}, UInt32, Cint),
        Base.JLOptions().image_file,
        0,
        true,
    )
    found = Ref(Ptr{UInt8}(0))
    ccall(
        :jl_dlsym,
        Cint,
        (Ptr{Cvoid}, Cstring, Ref{Ptr{UInt8}}, Cint, Cint),
        image,
        "jl_image_pointers",
        found,
        true,
        false,
    )
    shard_count = unsafe_load(Ptr{Int32}(pointer_at(found[] + SLOT_TABLES.header)), 2)
    constants = Any[]
    for number in 0:shard_count - 1
        shard = pointer_at(found[] + SLOT_TABLES.shards) + number * SLOT_TABLES.shard_size
        # This is a count, and then the offset of each slot from here.
        offsets = Ptr{Int32}(pointer_at(shard + SLOT_TABLES.slots))
        for index in 1:unsafe_load(offsets)
            slot = Ptr{UInt8}(offsets) + unsafe_load(offsets, 1 + index)
            pointer_at(slot) == C_NULL || push!(constants, unsafe_load(Ptr{Any}(slot)))
        end
    end
    ccall(:jl_as_global_root, Any, (Any, Cint), constants, true)
end

"""
Write to a standard stream, and throw if that fails, as a script's streams do.

Julia's own code for `Core.stdout` only complains of each write that has failed, and carries on.
"""
function write_or_throw(descriptor::Cint, bytes::Ptr{UInt8}, size::UInt)::UInt
    POLLOUT = Cint(4)
    left = size
    while left > 0
        written = @ccall gc_safe = true write(
            descriptor::Cint,
            (bytes + size - left)::Ptr{UInt8},
            left::Csize_t,
        )::Cssize_t
        code = Libc.errno()
        if written >= 0
            left -= UInt(written)
        elseif code == Libc.EAGAIN
            request = Ref((descriptor, POLLOUT))
            @ccall gc_safe = true poll(request::Ptr{Cvoid}, 1::Culong, (-1)::Cint)::Cint
        elseif code != Libc.EINTR
            throw(Base.IOError("write: " * Libc.strerror(code), -code))
        end
    end
    return size
end

function write_or_throw(descriptor::Cint, byte::UInt8)::Int
    bytes = Ref(byte)
    return GC.@preserve bytes Int(write_or_throw(
        descriptor,
        Base.unsafe_convert(Ptr{UInt8}, bytes),
        UInt(1),
    ))
end
