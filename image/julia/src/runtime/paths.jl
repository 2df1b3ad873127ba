# Part of `JlkilnRuntime`: making the strings that packages derived from `@__DIR__` lead into this
# bundle.
#
# The build lists where the path of its folder occurs in the image and in each donor. Each is
# overwritten, in memory only. A string cannot change its length, since machine code may have folded
# that in. So jlkiln installs a bundle at a path of the same length, and a bundle that lies
# elsewhere gets another name that has it.

"Overwrite the build's paths. Returns the name by which the packages now know the bundle."
function redirect_build_paths(image::String, root::String)::String
    @static Sys.iswindows() && return root
    isfile(image * ".paths") || return root
    # Both of the build's paths begin with this. It is a copy, since `build_root` is about to
    # change.
    workspace = parent_folder(SETTINGS.build_root)
    name = name_of_bundle(root, sizeof(SETTINGS.build_root))
    libraries = [image]
    for donor in SETTINGS.donors
        push!(libraries, parent_folder(image) * "/" * donor)
    end
    home = ""
    for library in libraries
        overwrite_listed(library, library * ".paths", workspace, name)
        # These are the few that `correct_constants` cannot reach, such as a string in a method's
        # own code.
        if isfile(library * ".home")
            isempty(home) && (home = name_in_process(home_folder(), SETTINGS.home_length))
            overwrite_listed(library, library * ".home", workspace, home)
        end
    end
    return isempty(name) ? root : name
end

"A path of `size` bytes that leads to `root`. It is empty if there is none."
function name_of_bundle(root::String, size::Int)::String
    sizeof(root) == size && return root
    @static if !TRIMMED
        link = link_in_depot(root, size)
        isempty(link) || return link
    end
    return name_in_process(root, size)
end

"""
A link to `root` in the user's depot. Unlike a name in `/proc`, it outlasts the process, and other
nodes have it too.
"""
function link_in_depot(root::String, size::Int)::String
    depot = first(DEPOT_PATH)
    (startswith(depot, root * "/") || !isabspath(depot)) && return ""
    folder = joinpath(normpath(depot), "jlkiln")
    name = folder * "/" * string(hash(root); base = 16, pad = 16) * "-"
    sizeof(name) <= size || return ""
    link = name * "0"^(size - sizeof(name))
    if link_target(link) != root
        ccall(:mkdir, Cint, (Cstring, Cuint), depot, 0o777)
        ccall(:mkdir, Cint, (Cstring, Cuint), folder, 0o777)
        ccall(:symlink, Cint, (Cstring, Cstring), root, link)
    end
    return link_target(link) == root ? link : ""
end

"""
A path of `size` bytes that leads to `folder` while this process lives, for its children too. It is
empty if there is none.
"""
function name_in_process(folder::String, size::Int)::String
    sizeof(folder) == size && return folder
    process = link_target("/proc/self")
    descriptor = open_descriptor(folder)
    (isempty(process) || descriptor < 0) && return padded_with_slashes(folder, size)
    return padded_process_path(process, string(descriptor), size)
end

"""
`/proc/PROCESS/fd/DESCRIPTOR`, by way of as many links to the root folder as make it `size` bytes
long.

`normpath` leaves such a path as it is, where it would take out a run of slashes.
"""
function padded_process_path(process::String, descriptor::String, size::Int)::String
    own = "/proc/" * process
    thread = own * "/task/" * process
    target = own * "/fd/" * descriptor
    links = (
        "/proc/self/root",
        "/proc/thread-self/root",
        own * "/root",
        thread * "/root",
        "/proc/self/task/" * process * "/root",
    )
    # For each length, some links that are so long together.
    paddings = fill("", max(size - sizeof(target), 0))
    for total in eachindex(paddings), link in links
        rest = total - sizeof(link)
        rest == 0 && (paddings[total] = link)
        rest > 0 && !isempty(paddings[rest]) && (paddings[total] = paddings[rest] * link)
    end
    for ending in (target, thread * "/fd/" * descriptor)
        room = size - sizeof(ending)
        room > 0 && !isempty(paddings[room]) && return paddings[room] * ending
    end
    return padded_with_slashes(target, size)
end

function padded_with_slashes(path::String, size::Int)::String
    return sizeof(path) <= size ? String(fill(UInt8('/'), size - sizeof(path))) * path : ""
end

"""
Put `new` in each place of the loaded `library` that `list` names, and that begins with `expected`.
"""
function overwrite_listed(library::String, list::String, expected::String, new::String)
    isfile(list) || return
    heap = find_symbol(library, "jl_system_image_data")
    tables = find_symbol(library, "jl_image_pointers")
    heap == C_NULL && return
    # `image/src/bundle/path_offsets.rs` writes the entries.
    for entry in read_offsets(list)
        is_in_heap = isodd(entry)
        place = (is_in_heap ? heap : tables) + (entry >> 1)
        if has_prefix(place, expected) && (is_in_heap || make_writable(place, sizeof(new)))
            ccall(:memcpy, Ptr{Cvoid}, (Ptr{UInt8}, Ptr{UInt8}, Csize_t), place, new, sizeof(new))
        end
    end
end

"The library that a `ccall` names is among the read-only constants of the native code."
function make_writable(place::Ptr{UInt8}, size::Int)::Bool
    lead = UInt(place) % UInt(ccall(:getpagesize, Cint, ()))
    page = place - lead
    status = @ccall mprotect(page::Ptr{UInt8}, (lead + size)::Csize_t, PROT_READ_WRITE::Cint)::Cint
    return status == 0
end

function read_offsets(path::String)::Vector{Int64}
    offsets = Vector{Int64}(undef, filesize(path) ÷ sizeof(Int64))
    descriptor = open_descriptor(path)
    count = @ccall read(descriptor::Cint, offsets::Ptr{Int64}, sizeof(offsets)::Csize_t)::Cssize_t
    ccall(:close, Cint, (Cint,), descriptor)
    return resize!(offsets, max(count, 0) ÷ sizeof(Int64))
end

# In a template, these bytes stand for folders of the user's. No text has them.
const HOME_MARK, TEMPORARY_MARK, DEPOT_MARK, JULIA_MARK = 0xf5:0xf8

function users_folder(mark::UInt8)::String
    mark == HOME_MARK && return home_folder()
    mark == TEMPORARY_MARK && return temporary_folder()
    mark == DEPOT_MARK && return first(DEPOT_PATH)
    return parent_folder(Sys.BINDIR::String)
end

"""
Write `template` over `text`, with the user's folders in it. `Constants` has made `text` long
enough.
"""
function fill_in_folders(text::String, template::String)
    bytes = UInt8[]
    for byte in codeunits(template)
        if HOME_MARK <= byte <= JULIA_MARK
            append!(bytes, codeunits(users_folder(byte)))
        else
            push!(bytes, byte)
        end
    end
    size = min(length(bytes), sizeof(text))
    GC.@preserve text begin
        ccall(:memcpy, Ptr{Cvoid}, (Ptr{UInt8}, Ptr{UInt8}, Csize_t), text, bytes, size)
        unsafe_store!(pointer(text), 0x00, size + 1)
        # A string's length is the word before its bytes.
        unsafe_store!(Ptr{Int}(pointer(text)), size, 0)
    end
end

"Put each entry in its place again, after some of the keys have changed."
function rehash(table::AbstractDict)
    entries = collect(table)
    empty!(table)
    for (key, value) in entries
        table[key] = value
    end
end
