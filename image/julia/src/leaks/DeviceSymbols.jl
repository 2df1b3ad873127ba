"""
What counts as device-only: names and assembly text. The scan by inference and the scan of bitcode
both decide here.
"""
module DeviceSymbols

"Something that the host's code generator or linker cannot handle."
struct Leak
    cause::String
    symbol::String
end

const NVPTX = "gpu-intrinsic-leak-nvptx"
const AMDGPU = "gpu-intrinsic-leak-amdgpu"
const UNRESOLVED = "unresolved-symbol"

"""
The patterns in `device_symbols.toml` that are of intrinsics, or those that are not. Each has its
cause.
"""
function device_symbols(intrinsic::Bool)::Vector{Pair{Regex, String}}
    rules = Pair{Regex, String}[]
    for family in Base.parsed_toml(joinpath(@__DIR__, "device_symbols.toml"))["family"]
        if get(family, "intrinsic", false) == intrinsic
            push!(rules, Regex(family["pattern"]::String) => family["cause"]::String)
        end
    end
    return rules
end

const DEVICE_INTRINSICS = device_symbols(true)

"These only name the vendor. A symbol leaks because the host has no definition of it."
const DEVICE_LIBRARIES = device_symbols(false)

function first_match(rules::Vector{Pair{Regex, String}}, text::String)::Union{String, Nothing}
    for (pattern, cause) in rules
        occursin(pattern, text) && return cause
    end
    return nothing
end

"""
Libraries that every image is loaded beside. Julia binds all of an image's symbols before any
package starts.
"""
const HOST_LIBRARIES = Ptr{Cvoid}[]

function is_host_library(path::String)::Bool
    on_linux = r"/lib(julia|julia-internal|c|m|dl|pthread|rt|gcc_s|atomic|openlibm)[-.0-9]*\.so[.0-9]*$"
    on_windows = r"[\\/](lib(julia|julia-internal|gcc_s_seh|atomic|openlibm|ssp|winpthread)[-0-9]*|msvcrt|ucrtbase|kernel32|ntdll)\.dll$"i
    return occursin(on_linux, path) || occursin(on_windows, path)
end

function host_defines(name::String)::Bool
    if isempty(HOST_LIBRARIES)
        for path in Base.Libc.Libdl.dllist()
            is_host_library(path) && push!(HOST_LIBRARIES, Base.Libc.Libdl.dlopen(path))
        end
    end
    found(symbol::String)::Bool = any(
        h -> Base.Libc.Libdl.dlsym(h, symbol; throw_error = false) !== nothing,
        HOST_LIBRARIES,
    )
    return found(name) || (startswith(name, "jl_") && found("i" * name))
end

"The leak, if there is one, in using a function or variable that is declared and not defined."
function external_leak(name::String)::Union{Leak, Nothing}
    cause = first_match(DEVICE_INTRINSICS, name)
    cause === nothing || return Leak(cause, name)
    # The host's own intrinsics, and the placeholders that Julia's passes replace.
    (startswith(name, "llvm.") || startswith(name, "julia.") || host_defines(name)) &&
        return nothing
    return Leak(something(first_match(DEVICE_LIBRARIES, name), UNRESOLVED), name)
end

const DEVICE_ASSEMBLY = [
    r"(^|[\s;{])([sv]|ds|buffer|global|flat)_[a-z][a-z0-9_]+(\s|;|$)"m => AMDGPU,
    r"(^|[\s;{])[a-z][a-z0-9_]*(\.[a-zA-Z0-9_:]+)*\.(([usfb]|bf)(8|16|32|64)(x2)?|pred|sync|cta|gl|sys|aligned|arrive|wait|uni)\b"m =>
        NVPTX,
    r"(^|[\s;{])(exit|trap|brkpt|pmevent \d+|(cp\.async|fence|barrier|griddepcontrol|wgmma)\.[\w.: \$]+)\s*;"m =>
        NVPTX,
    r"(^|[\s;{])\.(reg|pragma|shared|param)\s|%(n?tid|n?ctaid|laneid|warpid|smid|clock|globaltimer|lanemask|envreg)"m =>
        NVPTX,
]

function assembly_leak(text::String)::Union{Leak, Nothing}
    cause = first_match(DEVICE_ASSEMBLY, text)
    return cause === nothing ? nothing : Leak(cause, first(join(split(text), ' '), 120))
end

"Shared memory compiles on the host, but only ever belongs to a kernel."
shared_memory_leak(name::String)::Leak = Leak(NVPTX, name)

"Add each leak in `ir`, a module or function body in LLVM's text form."
function leaks_in_text!(leaks::Vector{Leak}, ir::String)
    note(leak::Union{Leak, Nothing})::Nothing = (leak === nothing || push!(leaks, leak); nothing)
    for assembly in eachmatch(r"^[^;\"\n]*\basm\s+(?:[a-z]+\s+)*\"([^\"]*)\"\s*,"m, ir)
        note(assembly_leak(replace(assembly[1], r"\\0[9AD]" => "\n")))
    end
    # Comments and string constants may mention anything. Quoted names stay.
    code = replace(ir, r"@\"[^\"]*\"(*SKIP)(*F)|\"[^\"]*\"|;[^\n]*" => "")
    names = Dict{String, Int}()
    for name in eachmatch(r"@\"([^\"]+)\"|@([-\w.$]+)", code)
        key = String(something(name[1], name[2]))
        names[key] = get(names, key, 0) + 1
    end
    for line in eachsplit(code, '\n')
        name = match(r"^\s*(?:(declare|define)\b[^@]*)?@\"?([-\w.$]+)\"?\s*(?:\(|=(.*))", line)
        name === nothing && continue
        symbol, attributes = String(name[2]), something(name[3], "")
        # A declaration that nothing uses is dropped.
        pop!(names, symbol, 0) > 1 || continue
        if name[1] == "declare" || occursin(r"^\s*external\b", attributes)
            occursin("extern_weak", line) || note(external_leak(symbol))
        elseif occursin(r"addrspace\(3\)\s+(externally_initialized\s+)?global", attributes)
            note(shared_memory_leak(symbol))
        end
    end
    # A bare function body may call an intrinsic that it does not declare.
    for symbol in sort!(collect(keys(names)))
        startswith(symbol, "llvm.") && note(external_leak(symbol))
    end
end

end
