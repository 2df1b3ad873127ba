# Part of `JlkilnRuntime`: making `pkgdir`, methods and stack traces name the installed sources.

function move_sources(image::String, root::String)
    # This is a copy, since the original is among the strings that change.
    build_root = unsafe_string(pointer(SETTINGS.build_root))
    name = redirect_build_paths(image, root)
    for origin in values(Base.pkgorigins)
        path = origin.path
        path === nothing && continue
        for (old, new) in (build_root => name, SETTINGS.build_stdlib => Sys.STDLIB)
            startswith(path, old) && (origin.path = new * path[ncodeunits(old) + 1:end])
        end
    end
    @static if Sys.islinux()
        rename_in_backtraces(image, build_root, name)
        rename_in_backtraces(image, SETTINGS.build_stdlib, Sys.STDLIB)
        sizeof(name) == sizeof(build_root) &&
            foreach(file -> rename_symbol(file, name), SETTINGS.source_files)
    end
end

"""
A frame's file comes from the debug information on disk. `embedded/stub` corrects it on its way to
Julia.
"""
function rename_in_backtraces(image::String, old::String, new::String)
    rename = find_symbol(image, "jlkiln_rename_folder")
    rename == C_NULL || ccall(Ptr{Cvoid}(rename), Cvoid, (Cstring, Cstring), old, new)
end

"A symbol is a node in a search tree. It has these three words, and then its name."
const Node = Ptr{UInt}
const LEFT, RIGHT, HASH = 1:3

node_of(symbol::Symbol)::Node = ccall(:jl_value_ptr, Node, (Any,), symbol)
child(node::Node, side::Int)::Node = Node(unsafe_load(node, side))

"The parent of `node`, and the side on which that has it. The parent is null if there is none."
function place_of(node::Node)::Tuple{Node, Int}
    parent = ccall(:jl_get_root_symbol, Node, ())
    while parent != C_NULL
        side = (unsafe_load(node, HASH) - unsafe_load(parent, HASH)) % Int < 0 ? LEFT : RIGHT
        child(parent, side) == node && return parent, side
        parent = child(parent, side)
    end
    return parent, LEFT
end

"Put `other` where `node` is in the tree. Returns whether `node` was found."
function replace_node(node::Node, other::Node)::Bool
    parent, side = place_of(node)
    parent == C_NULL || unsafe_store!(parent, UInt(other), side)
    return parent != C_NULL
end

"Take `node` out of the tree. Returns whether it was found."
function remove_node(node::Node)::Bool
    left, right = child(node, LEFT), child(node, RIGHT)
    replace_node(node, left == C_NULL ? right : left) || return false
    left == C_NULL && return true
    while child(left, RIGHT) != C_NULL
        left = child(left, RIGHT)
    end
    unsafe_store!(left, UInt(right), RIGHT)
    return true
end

"""
Overwrite the start of a symbol's name with `folder`, so that it is what `Symbol` gives for the new
path.

Methods, line tables and macros all hold the one symbol, so this corrects them all.
"""
function rename_symbol(symbol::Symbol, folder::String)
    node = node_of(symbol)
    remove_node(node) || return
    name = Base.unsafe_convert(Ptr{UInt8}, symbol)
    ccall(:memcpy, Ptr{Cvoid}, (Ptr{UInt8}, Ptr{UInt8}, Csize_t), name, folder, sizeof(folder))
    twin = ccall(:jl_symbol, Node, (Ptr{UInt8},), name)
    unsafe_copyto!(node, twin, HASH)
    replace_node(twin, node)
end
