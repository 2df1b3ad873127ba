# Part of `JlkilnRuntime`: calls of the system that need nothing of Base, so that trimming can keep
# them.

const LOCK_SHARED_NONBLOCKING = Cint(5)
const O_RDONLY_CLOEXEC = Cint(0o2000000)
const PROT_READ_WRITE = Cint(3)
const RTLD_LAZY = Cint(1)
const RTLD_NOLOAD = Cint(4)
const PATH_MAX = 4096

function parent_folder(path::String)::String
    last_slash = findlast(==(UInt8(SEPARATOR)), codeunits(path))
    return last_slash === nothing ? path : String(codeunits(path)[1:last_slash - 1])
end

open_descriptor(path::String)::Cint = ccall(:open, Cint, (Cstring, Cint), path, O_RDONLY_CLOEXEC)

"The address of `name` in `library`, which must be loaded already. It is null if there is none."
function find_symbol(library::String, name::String)::Ptr{UInt8}
    handle = ccall(:dlopen, Ptr{Cvoid}, (Cstring, Cint), library, RTLD_LAZY | RTLD_NOLOAD)
    return handle == C_NULL ? C_NULL : find_symbol(handle, name)
end

function find_symbol(handle::Ptr{Cvoid}, name::String)::Ptr{UInt8}
    return ccall(:dlsym, Ptr{UInt8}, (Ptr{Cvoid}, Cstring), handle, name)
end

"Where the link at `path` leads. It is empty if that is no link."
function link_target(path::String)::String
    target = Vector{UInt8}(undef, PATH_MAX)
    count = ccall(:readlink, Cssize_t, (Cstring, Ptr{UInt8}, Csize_t), path, target, PATH_MAX)
    return String(resize!(target, max(count, 0)))
end

"What `homedir()` gives, or nothing at all where that would throw."
function home_folder()::String
    path = zeros(UInt8, PATH_MAX)
    ccall(:uv_os_homedir, Cint, (Ptr{UInt8}, Ref{Csize_t}), path, PATH_MAX)
    return GC.@preserve path unsafe_string(pointer(path))
end

"What `tempdir()` gives."
function temporary_folder()::String
    path = zeros(UInt8, PATH_MAX)
    ccall(:uv_os_tmpdir, Cint, (Ptr{UInt8}, Ref{Csize_t}), path, PATH_MAX)
    return GC.@preserve path unsafe_string(pointer(path))
end

"""
Keep an update from removing this install, for as long as the process lives.
`dist/src/client/install/usage.rs` reads the signs.
"""
function hold_install(root::String)
    descriptor = open_descriptor(root * "/jlkiln-bundle.json")
    descriptor >= 0 && ccall(:flock, Cint, (Cint, Cint), descriptor, LOCK_SHARED_NONBLOCKING)

    # On a cluster, that lock may not show on other nodes. Only `fetch` makes this folder.
    node = zeros(UInt8, 256)
    ccall(:gethostname, Cint, (Ptr{UInt8}, Csize_t), node, length(node) - 1)
    node_name = GC.@preserve node unsafe_string(pointer(node))
    last_slash = ccall(:strrchr, Ptr{UInt8}, (Cstring, Cint), root, '/')
    folder_name = GC.@preserve root unsafe_string(last_slash + 1)
    process = string(ccall(:getpid, Cint, ()))
    mark = root * "/../.running/" * folder_name * " " * node_name * " " * process
    descriptor = ccall(:creat, Cint, (Cstring, Cuint), mark, 0o644)
    descriptor < 0 && return
    ccall(:close, Cint, (Cint,), descriptor)
    # A library's caller does not run Julia's exit hooks, but it does run these.
    kept_mark = ccall(:strdup, Ptr{UInt8}, (Cstring,), mark)
    unlink = find_symbol(C_NULL, "unlink")
    @ccall __cxa_atexit(unlink::Ptr{UInt8}, kept_mark::Ptr{UInt8}, C_NULL::Ptr{Cvoid})::Cint
end

"Whether the C string at `place` begins with `prefix`."
function has_prefix(place::Ptr{UInt8}, prefix::String)::Bool
    size = sizeof(prefix)
    return @ccall(strncmp(place::Ptr{UInt8}, prefix::Ptr{UInt8}, size::Csize_t)::Cint) == 0
end
