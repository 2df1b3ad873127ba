# Loaded into a precompile process whose package holds device code that the host cannot compile.
#
# The cache gets no machine code, but keeps the flags of a package image, so that Julia loads it
# beside those. The image process then scans what would have been compiled, names the leak, and
# compiles the rest. This defines nothing, since any definition would end up in the cache.
let option = cglobal(:jl_options, Ptr{UInt8}) +
    fieldoffset(Base.JLOptions, Base.fieldindex(Base.JLOptions, :outputo))
    # The parent process links the objects in any case, so it gets an empty archive of them.
    write(unsafe_string(unsafe_load(option)), "!<arch>\n")
    unsafe_store!(option, C_NULL)
end
